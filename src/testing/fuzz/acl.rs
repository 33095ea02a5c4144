//! Checks ACL files against a model that evaluates each line in order.

use std::sync::Arc;

use super::files::{add_bom_and_whitespace, with_temp_file};
use crate::auth::{Acl, FilterAccess, Permissions};
use crate::config::trim_line;
use crate::mqtt::topic::model::reference_match;
use crate::mqtt::topic::{TopicFilter, TopicName};

/// The first four lines are a client id, an optional user name, a topic and a filter. The rest is
/// the ACL file.
pub fn acl(input: &[u8]) {
    let lines = Vec::from_iter(input.splitn(5, |&byte| byte == b'\n'));
    let [client, user, topic, filter, file] = lines[..] else {
        return;
    };
    let parsed = with_temp_file(file, Acl::load).ok();
    let Ok(text) = str::from_utf8(file) else {
        return assert_eq!(parsed, None);
    };
    assert_eq!(
        with_temp_file(&add_bom_and_whitespace(text), Acl::load).ok(),
        parsed
    );

    let (Some(acl), Ok(client), Ok(user), Ok(topic)) = (
        parsed,
        str::from_utf8(client),
        str::from_utf8(user),
        TopicName::parse(topic, 64),
    ) else {
        return;
    };
    // The model has no escape sequences.
    if text.contains("\\u{") {
        return;
    }
    let user = Some(user).filter(|user| !user.is_empty());
    let permissions = Permissions::new(&Arc::new(acl), &client.into(), user);
    let words = find_access_words(text, client, user, topic.as_str());
    let has_word = |word: &str| words.iter().any(|other| other == word);
    let is_allowed = |access| !has_word("deny") && (has_word(access) || has_word("readwrite"));
    assert_eq!(permissions.may_read(topic), is_allowed("read"));
    assert_eq!(permissions.check_write(topic).is_ok(), is_allowed("write"));

    if let Ok(filter) = TopicFilter::parse(filter, 64) {
        let matches = filter.without_share_prefix().matches(topic);
        match permissions.get_filter_access(&filter) {
            FilterAccess::Full => assert!(!matches || is_allowed("read")),
            FilterAccess::None(_) => assert!(!matches || !is_allowed("read")),
            FilterAccess::Partial => {}
        }
    }
}

/// The access word of each line of a valid file that covers this client and topic.
fn find_access_words(text: &str, client: &str, user: Option<&str>, topic: &str) -> Vec<String> {
    let (mut words, mut section) = (Vec::new(), None);
    for line in text.split(['\r', '\n']) {
        let Some((keyword, rest)) = split_word(trim_line(line)) else {
            continue;
        };
        let (word, filter) = split_word(rest).unwrap_or(("readwrite".into(), rest));
        let filter = match &*keyword {
            "user" => {
                section = Some(rest);
                None
            }
            "topic" if section == user => Some(filter.into()),
            "pattern" => expand_pattern(filter, word == "deny", client, user, topic),
            _ => None,
        };
        if filter.is_some_and(|filter| reference_match(&filter, topic)) {
            words.push(word);
        }
    }
    words
}

fn split_word(text: &str) -> Option<(String, &str)> {
    let (word, rest) = text.split_once([' ', '\t'])?;
    Some((word.to_ascii_lowercase(), rest.trim()))
}

/// Substitutes the client id and user name into `pattern`. Returns `None` if the pattern does not
/// apply to this client and `topic`.
fn expand_pattern(
    pattern: &str,
    is_deny: bool,
    client: &str,
    user: Option<&str>,
    topic: &str,
) -> Option<String> {
    let is_level = |name: &str| !name.contains(['+', '#', '/']);
    let has_placeholder = |text: &str| text.contains("%c") || text.contains("%u");
    let is_inapplicable = pattern.contains("%u") && user.is_none()
        || !is_deny
            && (pattern.contains("%c") && !is_level(client)
                || pattern.contains("%u") && !user.is_some_and(is_level)
                || topic.starts_with('$')
                    && pattern.split('/').next().is_some_and(has_placeholder));
    let parts = (pattern.split("%c")).map(|part| part.replace("%u", user.unwrap_or_default()));
    let filter = Vec::from_iter(parts).join(client);
    let max_level_count = pattern.split('/').count() + 32;
    let mut levels = Vec::new();
    for level in filter.split('/') {
        if level.contains('#') || levels.len() == max_level_count {
            levels.push("#");
            break;
        }
        levels.push(if level.contains('+') { "+" } else { level });
    }
    (!is_inapplicable).then(|| levels.join("/"))
}
