//! The messages that one publisher passes to the router in one call.

use std::ops::Range;

use crate::memory::Block;
use crate::mqtt::codec::{Frame, Layout, ProtocolError, Publish};
use crate::mqtt::topic::TopicName;

pub struct Batch<'a> {
    source: &'a Block,
    max_levels: usize,
    entries: Vec<Entry<'a>>,
}

/// Adjacent messages with the same topic and layout, which are routed together. Each retained
/// message has its own entry.
#[derive(Debug)]
pub struct Entry<'a> {
    pub topic: TopicName<'a>,
    pub layout: Layout,
    /// Whether it becomes its topic's retained message.
    pub retain: bool,
    /// The byte range of the frames in the batch's source.
    pub frames: Range<usize>,
    pub count: usize,
}

impl<'a> Batch<'a> {
    pub fn new(source: &'a Block, max_levels: usize) -> Self {
        Self {
            source,
            max_levels,
            entries: Vec::new(),
        }
    }

    /// Indexes `frames`, which must contain validated PUBLISH packets with this `layout`.
    pub fn from_validated(frames: &'a Block, layout: Layout) -> Self {
        let (mut batch, mut start) = (Self::new(frames, usize::MAX), 0);
        while start < frames.len() {
            let frame = Frame::from_validated(&frames[start..]).as_bytes();
            let result = batch.push(
                &Publish::from_validated(frame, layout),
                start..start + frame.len(),
            );
            result.expect("the topic was checked before");
            start += frame.len();
        }
        batch
    }

    /// Adds `publish`, which was parsed from `frame` in the source.
    #[inline(always)]
    pub fn push(
        &mut self,
        publish: &Publish<'a>,
        frame: Range<usize>,
    ) -> Result<(), ProtocolError> {
        if let Some(last) = self.entries.last_mut()
            && last.frames.end == frame.start
            && last.layout == publish.layout
            && !publish.layout.retain
            && last.topic.as_bytes() == publish.topic
        {
            last.frames.end = frame.end;
            last.count += 1;
            return Ok(());
        }
        let topic = TopicName::parse(publish.topic, self.max_levels);
        self.entries.push(Entry {
            topic: topic.map_err(ProtocolError::TopicName)?,
            layout: publish.layout,
            retain: publish.layout.retain,
            frames: frame,
            count: 1,
        });
        Ok(())
    }

    pub fn source(&self) -> &'a Block {
        self.source
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    /// Prevents the messages from being retained. They are still delivered.
    pub fn clear_retain(&mut self) {
        self.entries
            .iter_mut()
            .for_each(|entry| entry.retain = false);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
