//! Compatibility with specific clients.

use crate::support::Property::SubscriptionId;
use crate::support::{Broker, Connect, Message, Packet, Version};

#[test]
fn home_assistant_gets_one_copy_with_every_identifier_from_a_3_1_1_device() {
    let broker = Broker::start();
    let mut device = broker.connect(Connect::persistent("device"));
    device.subscribe("zigbee/7/set", 1);
    let state = |n| Message::new(format!("zigbee/{n}/state"), "on").qos(1);
    device.publish_all((0..500).map(state).map(Message::retained));

    let mut hub = broker.connect_v5("home-assistant");
    let filters: Vec<_> = (0..500).map(|n| state(n).topic).collect();
    hub.subscribe_with_identifier(1, &filters, 1);
    let replayed = |n| state(n).retained().with([SubscriptionId(1)]);
    assert_eq!(hub.drain(), (0..500).map(replayed).collect::<Vec<_>>());
    hub.subscribe_with_identifier(2, &["zigbee/+/state"], 0);
    assert_eq!(hub.drain().len(), 500);

    device.publish(&state(7));
    let mut received = hub.drain();
    received.iter_mut().for_each(|copy| copy.properties.sort());
    assert_eq!(received, [state(7).with([1, 2].map(SubscriptionId))]);

    let command = Message::new("zigbee/7/set", "off").qos(1);
    hub.publish(&command);
    assert_eq!(device.drain(), [command]);
}

#[test]
fn a_subscribe_of_40_000_filters_gets_one_whole_suback_before_what_follows() {
    let filters: Vec<_> = (0..40_000).map(|n| format!("fleet/{n}")).collect();
    let granted: Vec<_> = (0..filters.len()).map(|n| (n % 3) as u8).collect();
    let [first, last] = [0, 39_999].map(|n| Message::new(&filters[n], ""));
    for version in [Version::V3_1_1, Version::V5] {
        let broker = Broker::start();
        let mut client = broker.connect(Connect::clean("a").version(version));
        client.send_all([
            Packet::Subscribe(1, filters.iter().cloned().zip(granted.clone()).collect()),
            Packet::Subscribe(2, vec![("other".into(), 1)]),
            first.packet(0),
            last.clone().qos(1).packet(3),
            Packet::Unsubscribe(4, filters.clone()),
            last.packet(0),
            Packet::PingReq,
        ]);

        assert_eq!(client.receive_reply(), Packet::SubAck(1, granted.clone()));
        assert_eq!(client.receive_reply(), Packet::SubAck(2, vec![1]));
        assert_eq!(client.receive_reply(), Packet::PubAck(3));
        let codes = if version == Version::V5 {
            filters.len()
        } else {
            0
        };
        assert_eq!(client.receive_reply(), Packet::UnsubAck(4, vec![0; codes]));
        assert_eq!(client.receive_reply(), Packet::PingResp);
        assert_eq!(client.drain(), [first.clone(), last.clone()]);
    }
}
