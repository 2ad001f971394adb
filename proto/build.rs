//! Compiles every file under `proto/` with `protox`, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for (folder, descriptor) in [
        ("proto/nearby/v1", "public.bin"),
        ("proto/nearby/cluster/v1", "cluster.bin"),
    ] {
        let mut files = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>, std::io::Error>>()?;
        files.sort();
        let set = protox::compile(files, ["proto"])?;
        fs::write(out.join(descriptor), set.encode_to_vec())?;
        let mut builder = tonic_prost_build::configure().bytes(".");
        // A batch of tiny writes must not take the room of the largest for each.
        for change in ["put", "update", "delete", "restore", "remember"] {
            builder = builder.boxed(format!(".nearby.v1.Write.change.{change}"));
        }
        builder.compile_fds(set)?;
    }
    Ok(())
}
