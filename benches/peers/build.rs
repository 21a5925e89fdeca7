//! Generates the service of `grpc-tonic`, without `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let double = Method::builder()
        .name("double")
        .route_name("Double")
        .input_type("crate::Number")
        .output_type("crate::Number")
        .codec_path("tonic_prost::ProstCodec");
    let tally = Service::builder().package("tally").name("Tally").method(double.build());
    Builder::new().build_client(false).compile(&[tally.build()]);
}
