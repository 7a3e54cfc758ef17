//! The gRPC stubs of the service `Director` in `schemas/proto/centrifuge.proto`, whose messages `schemas` compiles.

use tonic_build::manual::{Builder, Method, Service};

fn method(name: &str, request: &str, reply: &str) -> Method {
    Method::builder()
        .name(name.to_lowercase())
        .route_name(name)
        .input_type(format!("centrifuge_schemas::wire::proto::{request}"))
        .output_type(format!("centrifuge_schemas::wire::proto::{reply}"))
        .codec_path("tonic_prost::ProstCodec")
        .build()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let director = Service::builder()
        .package("centrifuge.v1")
        .name("Director")
        .method(method("Submit", "SubmitRequest", "SubmitReply"))
        .method(method("Control", "ControlMessage", "ControlMessage"));
    Builder::new().compile(&[director.build()]);
}
