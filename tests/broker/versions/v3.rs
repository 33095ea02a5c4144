//! What MQTT 3.1 and 3.1.1 allow and MQTT 5 does not.

use std::assert_matches;

use crate::support::Version::{V3_1, V3_1_1};
use crate::support::wire::encode_frame;
use crate::support::{Broker, Connect, Message, Packet, Version};

#[test]
fn the_log_names_each_clients_version() {
    let broker = Broker::start();
    for (version, name) in Version::ALL.into_iter().zip(["3.1", "3.1.1", "5"]) {
        broker.connect(Connect::clean(name).version(version));
        assert_eq!(
            broker.wait_for_client_event(name, "client connected")["mqtt"],
            name
        );
    }
}

#[test]
fn a_protocol_name_with_anothers_level_gets_code_1() {
    let broker = Broker::start();
    for (version, level) in [(V3_1, 4), (V3_1, 5), (V3_1_1, 3), (V3_1_1, 0x85)] {
        let mut client = broker.open_connection();
        client.send(Packet::Connect(
            Connect::clean("a").version(version).level(level),
        ));
        client.expect_refusal(1);
    }
}

#[test]
fn a_3_1_client_needs_an_id_which_may_pass_23_bytes() {
    let broker = Broker::start();
    broker.connect(Connect::clean(&"a".repeat(100)).version(V3_1));
    let mut client = broker.open_connection();
    client.send(Packet::Connect(Connect::clean("").version(V3_1)));
    client.expect_refusal(2);
}

#[test]
fn a_3_1_connect_may_end_before_the_credentials_that_it_announces() {
    let broker = Broker::start();
    for username in [&b""[..], b"\0\x01u"] {
        let mut client = broker.open_connection().with_version(V3_1);
        client.send_bytes(&encode_frame(
            0x10,
            &[b"\0\x06MQIsdp\x03\xc2\0\0\0\x01a", username],
        ));
        assert_matches!(client.receive(), Packet::ConnAck { code: 0, .. });
    }
}

#[test]
fn a_3_1_client_may_set_dup_on_the_requests_that_it_repeats() {
    let broker = Broker::start();
    let mut client = broker.connect(Connect::clean("a").version(V3_1));
    for (request, reply) in [
        (
            Packet::Subscribe(1, vec![("a".into(), 1)]),
            Packet::SubAck(1, vec![1]),
        ),
        (
            Packet::Unsubscribe(2, vec!["a".into()]),
            Packet::UnsubAck(2, vec![]),
        ),
        (Packet::PubRel(3), Packet::PubComp(3)),
    ] {
        let mut bytes = request.encode_as(V3_1);
        bytes[0] |= 0x08;
        client.send_bytes(&bytes);
        assert_eq!(client.receive(), reply);
    }
}

/// The test client's decoder rejects a padded length.
#[test]
fn a_padded_remaining_length_is_accepted_and_forwarded_unpadded() {
    for sender in Version::OLDER {
        for receiver in Version::ALL {
            let broker = Broker::start();
            let subscriber = |id| {
                let connect = Connect::clean(id).version(receiver);
                broker.connect(connect).with_subscription("a", 1)
            };
            let mut live = subscriber("live");
            let plain = Message::new("a", "x");
            let kept = plain.clone().retained();
            let mut publisher = broker.open_connection().with_version(sender);
            publisher.send_bytes(&pad_remaining_length(
                &Connect::clean("p").version(sender).encode(),
            ));
            assert_matches!(publisher.receive(), Packet::ConnAck { code: 0, .. });

            let [unpadded, qos_1] = [0, 1].map(|qos| plain.clone().qos(qos).packet(1).encode());
            let retained = kept.packet(0).encode();
            let sent = [
                pad_remaining_length(&unpadded),
                unpadded.clone(),
                pad_remaining_length(&unpadded),
                pad_remaining_length(&retained),
                pad_remaining_length(&qos_1),
            ];
            publisher.send_bytes(&sent.concat());
            assert_eq!(publisher.receive(), Packet::PubAck(1));
            assert_eq!(
                live.drain(),
                [0, 0, 0, 0, 1].map(|qos| plain.clone().qos(qos))
            );
            assert_eq!(subscriber("late").drain(), [kept]);
        }
    }
}

/// Encodes the Remaining Length of a short packet in four bytes.
fn pad_remaining_length(packet: &[u8]) -> Vec<u8> {
    [&[packet[0], packet[1] | 0x80, 0x80, 0x80, 0], &packet[2..]].concat()
}
