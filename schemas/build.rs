fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/centrifuge.proto");
    prost_build::compile_fds(protox::compile(["centrifuge.proto"], ["proto"])?)?;
    Ok(())
}
