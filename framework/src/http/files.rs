//! Static files.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{Error, Request, Response, Result, Router, StatusCode, Version, header};
use crate::blocking;
use crate::fs::File;

const INDEX: &str = "index.html";

impl Router {
    /// Serves the files in `folder` under the path `prefix`, and `index.html` for a path that ends in
    /// `/`. Names that start with a dot are not served, so no path leads out of the folder, except
    /// through a symbolic link that is in it. It answers ranges and conditional requests.
    pub fn files(self, prefix: &str, folder: impl Into<PathBuf>) -> Router {
        let (prefix, folder) = (prefix.trim_end_matches('/'), folder.into());
        let root = folder.clone();
        self.get(&format!("{prefix}/"), move |request| serve(&root, "", request)).get(
            &format!("{prefix}/{{*file}}"),
            move |request| {
                let relative = request.param("file").ok_or_else(|| missing(request))?;
                serve(&folder, &relative, request)
            },
        )
    }
}

fn missing(request: &Request<'_>) -> Error {
    Error::not_found(format!("there is no file at {}", request.path()))
}

fn serve(folder: &Path, relative: &str, request: &Request<'_>) -> Result<Response> {
    let mut path = folder.to_owned();
    for name in relative.split('/') {
        if name.starts_with('.') || name.contains(['\\', '\0']) {
            return Err(missing(request));
        }
        path.push(name);
    }
    if relative.is_empty() || relative.ends_with('/') {
        path.push(INDEX);
    }
    let open = || File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, mut file) = blocking(open)?.map_err(|error| {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
        match error.kind() {
            NotFound | NotADirectory | InvalidFilename | PermissionDenied => missing(request),
            _ => error.into(),
        }
    })?;
    let lacks_slash = relative.is_empty() && !request.path().ends_with('/');
    if metadata.is_dir || lacks_slash {
        // Relative, so that a path such as `//host` cannot send the client elsewhere.
        let name = request.path().rsplit('/').next().unwrap_or_default();
        return Ok(Response::new(StatusCode::MOVED_PERMANENTLY)
            .with_header(header::LOCATION, format!("./{name}/")));
    }

    let changed = metadata.modified.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let etag = format!("\"{:x}-{:x}\"", metadata.size, changed.as_nanos());
    let kind = mime_guess::from_path(&path).first_raw().unwrap_or("application/octet-stream");
    let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
    Version { etag, modified: Some(metadata.modified) }.serve(request, metadata.size, |part| {
        let length = part.end - part.start;
        if part.start > 0 {
            file.seek(SeekFrom::Start(part.start))?;
        }
        Ok(Response::reader(file.take(length), Some(length))
            .with_header(header::CONTENT_TYPE, format!("{kind}{charset}"))
            .with_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
    })
}
