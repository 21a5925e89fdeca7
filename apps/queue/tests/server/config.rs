//! The config file and the flags.

use std::fs;

use plainsail_amqp::{Connection, Message};
use serde_json::json;

use crate::harness::*;

#[test]
fn flags_override_the_file() {
    run(|| {
        let mut server = Server::prepare(
            json!({"data": "from-file", "amqp": "no address", "max_message_bytes": 10}),
        );
        let flags = "--data from-flag --amqp 127.0.0.1:0 --http 127.0.0.1:0 --tcp 127.0.0.1:0";
        server.flags = flags.split(' ').map(String::from).collect();
        server.resume();
        assert!(server.path("from-flag").exists() && !server.path("from-file").exists());
        let channel = server.channel()?;
        channel.enable_confirms(1)?;
        channel.publish_confirmed(Message::to_queue("q", &[0; 10]))?;
        assert_eq!(code_of(channel.publish_confirmed(Message::to_queue("q", &[0; 11]))), 406);
        Ok(())
    });
}

#[test]
fn a_file_saved_on_windows_works_and_its_users_replace_guest() {
    run(|| {
        let mut server =
            Server::prepare(json!({"users": [{"name": "shop", "password": "secret"}]}));
        let text = fs::read_to_string(server.path("config.json"))?;
        fs::write(server.path("config.json"), format!("\u{feff}{}", text.replace(',', ",\r\n")))?;
        server.resume();
        Connection::open(&format!("amqp://shop:secret@{}", server.address))?.close()?;
        assert_eq!(code_of(server.channel().map(drop)), 403);
        Ok(())
    });
}

#[test]
fn a_bad_file_is_refused_with_the_cause_before_any_data_is_made() {
    run(|| {
        for (config, cause) in [
            (json!({"segment_size": 1}), "unknown field `segment_size`"),
            (json!({"segment_bytes": 1}), "segment_bytes is 1; it has to be from 16384"),
            (json!({"memory_bytes": "1GB"}), ":1: memory_bytes: invalid type: string \"1GB\""),
            (json!({"heartbeat_seconds": -1}), "`-1`"),
            (json!({"vhosts": []}), "vhosts is empty"),
            (json!({"users": [{"name": "shop"}]}), "give a password or a password_file"),
            (json!({"users": [{"name": "shop", "password": 20406080}]}), "expected a string"),
            (json!({"users": ["shop:20406080"]}), "expected a list of {"),
            (json!({"users": "shop:20406080"}), "expected a list of {"),
        ] {
            let mut server = Server::prepare(config);
            let refusal = server.refusal();
            assert!(refusal.contains("config.json") && refusal.contains(cause), "{refusal}");
            assert!(!server.path("data").exists() && !refusal.contains("20406080"), "{refusal}");
        }
        Ok(())
    });
}

#[test]
fn an_address_in_use_is_refused_with_the_way_out() {
    run(|| {
        let first = Server::start();
        let refusal = Server::prepare(json!({"amqp": first.address})).refusal();
        assert!(refusal.contains(&first.address) && refusal.contains("--amqp"), "{refusal}");
        Ok(())
    });
}

#[test]
fn the_sample_file_works_and_the_environment_can_add_the_first_user() {
    run(|| {
        let mut server = Server::prepare(json!({}));
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/queue.json");
        fs::copy(sample, server.path("config.json"))?;
        let flags = "--data data --amqp 127.0.0.1:0 --http 127.0.0.1:0 --tcp 127.0.0.1:0";
        server.flags = flags.split(' ').map(String::from).collect();
        server.variables = vec![
            ("PLAINSAIL_QUEUE_USERS", r#"[{"name": "ops", "password": "secret"}]"#),
            ("PLAINSAIL_QUEUE_SEGMENT_BYTES", "65536"),
        ];
        server.resume();
        Connection::open(&format!("amqp://ops:secret@{}", server.address))?.close()?;
        assert_eq!(code_of(server.channel().map(drop)), 403);
        Ok(())
    });
}
