//! Generates the messages, the service and the client.

fn main() -> std::io::Result<()> {
    plainsail_grpc_build::compile(&["tally.proto"], &["."])
}
