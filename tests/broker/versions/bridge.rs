//! The bit in the protocol level with which Mosquitto's bridge announces itself.

use crate::support::{Broker, Connect, Message, Version};

#[test]
fn a_bridge_gets_none_of_its_own_messages_back() {
    for version in Version::OLDER {
        let broker = Broker::start();
        let connect = Connect::clean("bridge").version(version).bridge();
        let mut bridge = broker.connect(connect).with_subscription("t/#", 1);
        let mut local = broker.connect_subscriber("local", "t/#", 1);
        let [inward, outward] = ["t/in", "t/out"].map(|topic| Message::new(topic, "").qos(1));
        bridge.publish(&inward);
        local.publish(&outward);
        assert_eq!(local.drain(), [inward, outward.clone()]);
        assert_eq!(bridge.receive_message(), outward);
        bridge.expect_no_delivery();
    }
}

#[test]
fn a_bridge_gets_the_retain_flag_as_published() {
    for version in Version::OLDER {
        let broker = Broker::start();
        let connect = Connect::clean("bridge").version(version).bridge();
        let mut bridge = broker.connect(connect).with_subscription("t/#", 0);
        let message = Message::new("t/a", "x");
        let deletion = Message::new("t/a", "").retained();
        let sent = [message.clone().retained(), message, deletion];
        broker.connect_client("local").publish_all(sent.clone());
        assert_eq!(bridge.receive_messages(3), sent);
    }
}
