//! Checks the broker's MQTT 5 control packets against rumqttc's decoder.

use super::*;

fn round_trip(packet: ServerPacket<'_>) -> v5::Packet {
    let mut bytes = BytesMut::new();
    packet.write(Version::V5.into(), &mut bytes);
    decode_packet(bytes)
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn rumqttc_decodes_connack(
        (session_present, server_keep_alive) in any::<(bool, Option<u16>)>(),
        (receive_maximum, max_packet_size, topic_alias_maximum) in any::<(u16, u32, u16)>(),
        (id, user_property) in (of(any_text()), of((any_text(), any_text()))),
    ) {
        let connack = ConnAck {
            session_expiry: None,
            session_present,
            assigned_client_id: id.as_deref(),
            server_keep_alive,
            receive_maximum,
            max_packet_size,
            topic_alias_maximum,
            user_property: user_property.as_ref().map(|(name, value)| (&**name, &**value)),
        };
        let packet = ServerPacket::Accepted(&connack);
        let v5::Packet::ConnAck(reference) = round_trip(packet) else { panic!("not CONNACK") };
        prop_assert_eq!(reference.session_present, session_present);
        prop_assert_eq!(reference.code, v5::ConnectReturnCode::Success);
        let properties = reference.properties.unwrap();
        prop_assert_eq!(properties.assigned_client_identifier, id);
        prop_assert_eq!(properties.server_keep_alive, server_keep_alive);
        prop_assert_eq!(properties.receive_max, Some(receive_maximum));
        prop_assert_eq!(properties.max_packet_size, Some(max_packet_size));
        prop_assert_eq!(properties.topic_alias_max, Some(topic_alias_maximum));
        prop_assert_eq!(properties.user_properties, Vec::from_iter(user_property));
    }

    #[test]
    fn rumqttc_decodes_suback(id in any_packet_id(), results in vec(of(any_qos()), 1..300)) {
        let (reasons, return_codes): (Vec<_>, _) = results.into_iter().map(|result| match result {
            Some(qos) => {
                let granted = Reason::from_granted_qos(QoS::from_bits(qos as u8).unwrap());
                (granted, v5::SubscribeReasonCode::Success(qos))
            }
            None => (Reason::QuotaExceeded, v5::SubscribeReasonCode::QuotaExceeded),
        }).unzip();
        let expected = v5::SubAck { pkid: id.get(), return_codes, properties: None };
        prop_assert_eq!(round_trip(ServerPacket::SubAck(id, &reasons)), v5::Packet::SubAck(expected));
    }

    #[test]
    fn rumqttc_decodes_disconnect(text in any_text()) {
        let packet = ServerPacket::Disconnect(Reason::QuotaExceeded, &text);
        let v5::Packet::Disconnect(reference) = round_trip(packet) else { panic!("not DISCONNECT") };
        prop_assert_eq!(reference.reason_code, v5::DisconnectReasonCode::QuotaExceeded);
        prop_assert_eq!(reference.properties.unwrap().reason_string, Some(text));
    }
}
