//! The commands that call a server.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::{Args, Subcommand};
use plainsail::http::types::{Request, request};
use plainsail::http::{self, Client, ClientBody, Method, ResponseBody, header};
use plainsail::{blocking, fs};
use serde::Deserialize;
use serde_json::value::RawValue;

const BUFFER_BYTES: usize = 1 << 20;
/// A server answers only once it has stored or copied the whole object.
const PATIENCE: Duration = Duration::from_secs(300);
const STANDARD_STREAM: &str = "-";
const PAGE_OBJECTS: usize = 250;

#[derive(Deserialize)]
struct Identified {
    id: String,
}

#[derive(Subcommand)]
pub enum Remote {
    /// Store a file and print its id
    Put(Put),
    /// Fetch an object's content
    Get {
        #[command(flatten)]
        object: Object,
        /// Where to write it; the file appears only once it is whole
        #[arg(short, long, value_name = "FILE", default_value = STANDARD_STREAM)]
        output: PathBuf,
    },
    /// Print an object's group, size, times, lock and description as JSON
    Describe(Object),
    /// Keep an object past its expiry
    Lock(Object),
    /// Let an object expire at its original time
    Unlock(Object),
    /// Erase an object that is not locked
    Delete(Object),
    /// Describe a group's objects in the order of their ids, as a line of JSON each
    List(List),
}

#[derive(Args)]
pub struct List {
    /// The group
    #[arg(default_value = "default")]
    group: String,
    /// Begin after this id
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    /// Stop after this many [default: all]
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Put {
    /// `-` is standard input
    file: PathBuf,
    /// The group to store it in
    #[arg(short, long, default_value = "default")]
    group: String,
    /// Any JSON, to be stored with it
    #[arg(long, value_name = "JSON")]
    description: Option<String>,
    /// The type that a get will give, such as image/png
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Lock it at once
    #[arg(long)]
    lock: bool,
    /// With the same key, running the command again prints the same id
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Object {
    /// As `put` printed it
    id: u64,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Server {
    /// The server
    #[arg(
        long,
        env = "PLAINSAIL_OBJECTS_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:9400"
    )]
    url: String,
    /// An access key; the variable keeps it out of the list of processes
    #[arg(long, env = "PLAINSAIL_OBJECTS_KEY", hide_env_values = true)]
    pub key: Option<String>,
}

impl Remote {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Remote::Put(put) => put.run(),
            Remote::Get { object, output } => save(object.call(Method::GET, "")?, &output),
            Remote::Describe(object) => {
                let description = object.call(Method::GET, "/description")?.text()?;
                Ok(writeln!(io::stdout(), "{description}")?)
            }
            Remote::Lock(object) => object.call(Method::PUT, "/lock").map(drop),
            Remote::Unlock(object) => object.call(Method::DELETE, "/lock").map(drop),
            Remote::Delete(object) => object.call(Method::DELETE, "").map(drop),
            Remote::List(list) => list.run(),
        }
    }
}

fn objects_path(group: &str) -> String {
    let group = percent_encoding::utf8_percent_encode(group, percent_encoding::NON_ALPHANUMERIC);
    format!("/v1/groups/{group}/objects")
}

impl List {
    fn run(self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Page {
            objects: Vec<Box<RawValue>>,
        }

        let (mut after, mut left) =
            (self.after.map(|id| id.to_string()), self.count.unwrap_or(usize::MAX));
        while left > 0 {
            let mut path =
                format!("{}?count={}", objects_path(&self.group), left.min(PAGE_OBJECTS));
            path.extend(after.map(|id| format!("&after={id}")));
            let request = self.server.request(Method::GET, &path)?;
            let Page { objects } = self.server.send(request, ClientBody::Bytes(&[]))?.json()?;
            let Some(last) = objects.last() else { break };
            after = Some(serde_json::from_str::<Identified>(last.get())?.id);
            left = left.saturating_sub(objects.len());
            let lines: String = objects.iter().flat_map(|object| [object.get(), "\n"]).collect();
            match OnPool(io::stdout()).write_all(lines.as_bytes()) {
                // Whoever reads the list has seen enough of it.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        Ok(())
    }
}

impl Put {
    fn run(self) -> anyhow::Result<()> {
        let Put { file, group, description, content_type, lock, idempotency_key, server } = self;
        let mut request =
            server.request(Method::POST, &format!("{}?lock={lock}", objects_path(&group)))?;
        if let Some(content_type) = content_type {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        if let Some(json) = description {
            serde_json::from_str::<serde::de::IgnoredAny>(&json)
                .context("--description is not JSON")?;
            // In valid JSON a line break is only ever spacing.
            let line = json.replace(['\r', '\n'], " ");
            request = request.header("object-description", line.into_bytes());
        }
        if let Some(key) = idempotency_key {
            request = request.header("idempotency-key", key.into_bytes());
        }
        let (input, length) = open(&file).with_context(|| format!("cannot read {file:?}"))?;
        let input = &mut BufReader::with_capacity(BUFFER_BYTES, input);
        let Identified { id } = server.send(request, ClientBody::Stream(input, length))?.json()?;
        Ok(writeln!(io::stdout(), "{id}")?)
    }
}

fn open(path: &Path) -> anyhow::Result<(Box<dyn Read>, Option<u64>)> {
    if path == STANDARD_STREAM {
        return Ok((Box::new(OnPool(io::stdin())), None));
    }
    let file = fs::File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir, "it is a folder");
    // A pipe has the size 0.
    Ok((Box::new(file), Some(metadata.size).filter(|&size| size > 0)))
}

fn save(mut content: ResponseBody, path: &Path) -> anyhow::Result<()> {
    let mut copy_to = |output: &mut dyn Write| {
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
        io::copy(&mut content, &mut output)
            .and_then(|_| output.flush())
            .context("the download failed")
    };
    if path == STANDARD_STREAM {
        return copy_to(&mut OnPool(io::stdout()));
    }
    let options = *fs::OpenOptions::new().write(true).create(true).truncate(true).private(true);
    let create = |path: &Path| options.open(path).with_context(|| format!("cannot write {path:?}"));
    // A device cannot be replaced by a finished file.
    if path.starts_with("/dev") {
        return copy_to(&mut create(path)?);
    }
    let partial =
        path.with_added_extension(format!("{:08x}.partial", plainsail::random::u64() as u32));
    let saved = copy_to(&mut create(&partial)?).and_then(|()| {
        fs::rename(&partial, path).with_context(|| format!("cannot write {path:?}"))
    });
    saved.inspect_err(|_| drop(fs::remove_file(&partial)))
}

impl Object {
    fn call(&self, method: Method, suffix: &str) -> anyhow::Result<ResponseBody> {
        let request = self.server.request(method, &format!("/v1/objects/{}{suffix}", self.id))?;
        self.server.send(request, ClientBody::Bytes(&[]))
    }
}

impl Server {
    pub fn base_url(&self) -> anyhow::Result<String> {
        ensure!(
            !self.url.contains('@'),
            "--url takes no credentials; give the access key with --key"
        );
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        Ok(format!("{scheme}{}", self.url.trim_end_matches('/')))
    }

    fn request(&self, method: Method, path: &str) -> anyhow::Result<request::Builder> {
        let request = Request::builder().method(method).uri(self.base_url()? + path);
        Ok(match &self.key {
            Some(key) => request.header(header::AUTHORIZATION, format!("Bearer {}", key.trim())),
            None => request,
        })
    }

    fn send(
        &self,
        request: request::Builder,
        body: ClientBody<'_>,
    ) -> anyhow::Result<ResponseBody> {
        let request = request
            .body(body)
            .context("--url, --key, --content-type or --idempotency-key is malformed")?;
        let response = Client::new().timeout(PATIENCE).send(request);
        let (head, mut body) =
            response.with_context(|| format!("cannot call {}", self.url))?.into_parts();
        match head.status.is_success() {
            true => Ok(body),
            false => Err(anyhow!(
                "{}",
                http::Error::from_reply(head.status, &ResponseBody::bytes(&mut body)?)
            )),
        }
    }
}

/// A standard stream, which may block for as long as it likes.
struct OnPool<T>(T);

impl Read for OnPool<io::Stdin> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        blocking(|| self.0.read(buffer))?
    }
}

impl Write for OnPool<io::Stdout> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        blocking(|| self.0.write(bytes))?
    }

    fn flush(&mut self) -> io::Result<()> {
        blocking(|| self.0.flush())?
    }
}
