//! Generates messages, services and clients for `plainsail::grpc` from `.proto` files. It needs no
//! `protoc`. Call it from `build.rs`, and take the code in with `plainsail::include_protos!()`:
//!
//! ```no_run
//! fn main() -> std::io::Result<()> {
//!     plainsail_grpc_build::compile(&["proto/shop.proto"], &["proto"])
//! }
//! ```

mod clashes;
mod services;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

pub use prost_build::Config;
use protox::Compiler;
use protox::file::{
    ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver,
};

const HEALTH_FILE: &str = "grpc/health/v1/health.proto";
const HEALTH_SERVICE: &str = "grpc.health.v1.Health";
const DESCRIPTORS_FILE: &str = "protos.bin";

/// Compiles `files`, whose imports are looked for in `folders`; Google's well-known types are built
/// in. Each of the files has to be within one of the folders. Name all of a crate's files in one call.
pub fn compile(files: &[impl AsRef<Path>], folders: &[impl AsRef<Path>]) -> io::Result<()> {
    compile_with(Config::new(), files, folders)
}

/// Like [`compile`], with prost's options, such as attributes for the messages.
pub fn compile_with(
    config: Config,
    files: &[impl AsRef<Path>],
    folders: &[impl AsRef<Path>],
) -> io::Result<()> {
    let output = env::var_os("OUT_DIR")
        .ok_or_else(|| io::Error::other("this has to be called from build.rs"))?;
    for source in generate(config, files, folders, output.as_ref())? {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    Ok(())
}

/// Returns the paths of the files that it has read.
fn generate(
    mut config: Config,
    files: &[impl AsRef<Path>],
    folders: &[impl AsRef<Path>],
    output: &Path,
) -> io::Result<Vec<PathBuf>> {
    let exists =
        |file: &Path| file.exists() || folders.iter().any(|it| it.as_ref().join(file).exists());
    if let Some(file) = files.iter().map(AsRef::as_ref).find(|file| !exists(file)) {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("{file:?} does not exist")));
    }
    // Its `Debug` names the file, the line and the column.
    let failure = |error: protox::Error| io::Error::other(format!("{error:?}"));
    let mut compiler = parse(files, folders).map_err(failure)?;
    let mut descriptors = compiler.file_descriptor_set();
    let infos = descriptors.file.iter_mut().flat_map(|file| &mut file.source_code_info);
    for place in infos.flat_map(|info| &mut info.location) {
        let attached = place.leading_comments.iter_mut().chain(&mut place.trailing_comments);
        attached.for_each(|comment| *comment = without_doctests(comment));
    }
    let places = |name| folders.iter().map(move |folder| folder.as_ref().join(name));
    let sources = compiler.files().flat_map(|file| places(file.name()));
    let sources = sources.filter(|path| path.exists()).collect();

    if compiler.descriptor_pool().get_service_by_name(HEALTH_SERVICE).is_none() {
        compiler.open_file(HEALTH_FILE).map_err(failure)?;
    }
    fs::write(output.join(DESCRIPTORS_FILE), compiler.encode_file_descriptor_set())?;
    let pool = compiler.descriptor_pool();
    clashes::refuse(&pool)?;
    let taken_names = (pool.all_messages().map(|each| each.full_name().to_owned()))
        .chain(pool.all_enums().map(|each| each.full_name().to_owned()))
        .chain(pool.services().map(|each| each.full_name().to_owned()))
        .collect();
    config
        .prost_path("::plainsail::grpc::prost")
        .prost_types_path("::plainsail::grpc::prost_types")
        .service_generator(Box::new(services::Generator { taken_names }))
        .out_dir(output)
        .include_file("protos.rs")
        .compile_fds(descriptors)?;
    Ok(sources)
}

/// rustdoc would run an indented or fenced example in a comment as Rust.
fn without_doctests(comment: &str) -> String {
    let mut is_fenced = false;
    let convert = |line: &str| {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim().starts_with(fence));
        is_fenced ^= is_fence;
        match (is_fence, is_fenced) {
            (true, true) => " ```text\n".into(),
            (true, false) => " ```\n".into(),
            (false, true) => format!("{line}\n"),
            (false, false) => format!(" {}\n", line.trim()),
        }
    };
    comment.lines().map(convert).collect()
}

fn parse(
    files: &[impl AsRef<Path>],
    folders: &[impl AsRef<Path>],
) -> Result<Compiler, protox::Error> {
    let mut resolver = ChainFileResolver::new();
    for folder in folders {
        resolver.add(FolderResolver(folder.as_ref().into()));
    }
    resolver.add(GoogleFileResolver::new());
    resolver.add(HealthResolver);
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    Ok(compiler)
}

/// Unlike protox's own, it takes a byte order mark, as `protoc` does.
struct FolderResolver(PathBuf);

impl FileResolver for FolderResolver {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = fs::read_to_string(self.0.join(name)).unwrap_or_default();
        match text.strip_prefix('\u{feff}') {
            Some(source) => File::from_source(name, source),
            None => IncludeFileResolver::new(self.0.clone()).open_file(name),
        }
    }
}

struct HealthResolver;

impl FileResolver for HealthResolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match name {
            HEALTH_FILE => File::from_source(name, include_str!("health.proto")),
            _ => Err(protox::Error::file_not_found(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code_for(source: &str) -> io::Result<String> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("a.proto"), source)?;
        generate(Config::new(), &["a.proto"], &[folder.path()], folder.path())?;
        fs::read_to_string(folder.path().join("_.rs"))
    }

    const SOURCE: &str =
        "syntax = \"proto3\";\n// Ahoy.\nmessage A {}\nservice S { rpc B(A) returns (A); }\n";

    #[test]
    fn a_file_saved_on_windows_gives_the_same_code() {
        let saved = format!("\u{feff}{}", SOURCE.replace('\n', "\r\n"));
        assert_eq!(code_for(&saved).unwrap(), code_for(SOURCE).unwrap());
    }

    #[test]
    fn names_that_are_taken_are_avoided() {
        let source = SOURCE.replace("rpc B", "rpc Default(A) returns (A); rpc Type");
        let code = code_for(&(source + "message SClient {}")).unwrap();
        for wanted in ["pub struct SStub(", "pub fn default_(", "pub fn r#type("] {
            assert!(code.contains(wanted), "{wanted} is not in {code}");
        }
    }

    #[test]
    fn methods_that_differ_only_in_case_get_a_name_each() {
        let code = code_for(&SOURCE.replace("rpc B", "rpc GetURL(A) returns (A); rpc GetUrl"));
        let code = code.unwrap();
        assert_eq!(["fn get_url(", "fn get_url_("].map(|name| code.matches(name).count()), [2, 2]);
    }

    #[test]
    fn other_names_that_rust_would_spell_alike_are_refused_by_name() {
        for (more, complaint) in [
            ("message URL {} enum Url { X = 0; }", "URL and Url would both be `Url` in Rust"),
            ("message Url {} service URL {}", "Url and URL would both be `Url`"),
            ("message M { int32 Kind = 1; oneof kind { int32 a = 2; } }", "M.Kind and M.kind"),
            ("enum E { MY_URL = 0; MyUrl = 1; }", "MY_URL and MyUrl"),
        ] {
            let error = code_for(&format!("{SOURCE}{more}")).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
        let apart = "message M { message URL {} int32 url = 1; } message Url {}
                     enum E { option allow_alias = true; MY_URL = 0; MyUrl = 0; }";
        code_for(&format!("{SOURCE}{apart}")).unwrap();
    }

    #[test]
    fn an_example_in_a_comment_is_no_doctest() {
        let comment = "//\n//     grpcurl\n// ```\n//   {}\n// ```\nservice";
        let code = code_for(&SOURCE.replace("service", comment)).unwrap();
        assert!(
            code.contains("/// grpcurl\n/// ```text\n") && !code.contains("  grpcurl"),
            "{code}"
        );
    }

    #[test]
    fn a_mistake_is_reported_with_its_place() {
        let error = code_for(&SOURCE.replace("(A);", "(C);")).unwrap_err().to_string();
        assert!(error.contains("a.proto:4:") && error.contains("'C'"), "{error}");
    }
}
