//! `service-axum UPSTREAM CERTIFICATE KEY`: the server of `runtime-bench services`, on axum, hyper's
//! client and rustls.

use std::error::Error;
use std::sync::Arc;
use std::{env, io};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Uri;
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[allow(deprecated, reason = "ring is what the other Rust contender uses")]
fn main() -> Result<(), Box<dyn Error>> {
    let [upstream, certificate, key] = Vec::from_iter(env::args().skip(1))
        .try_into()
        .map_err(|_| "usage: service-axum UPSTREAM CERTIFICATE KEY")?;
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate)?],
            PrivateKeyDer::from_pem_file(key)?,
        )?;
    let router = router(format!("http://{upstream}/plaintext").parse()?);
    tokio::runtime::Runtime::new()?.block_on(async {
        let plain = TcpListener::bind("127.0.0.1:0").await?;
        let secure = TcpListener::bind("127.0.0.1:0").await?;
        println!("listening on {}\nTLS on {}", plain.local_addr()?, secure.local_addr()?);
        tokio::spawn(accept_all(secure, Some(Arc::new(config).into()), router.clone()));
        Ok(tokio::spawn(accept_all(plain, None, router)).await??)
    })
}

fn router(upstream: Uri) -> Router {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    let both = move || {
        let [first, second] = [(); 2].map(|()| read_body(client.get(upstream.clone())));
        async {
            let (first, second) = tokio::join!(first, second);
            [first, second].concat()
        }
    };
    Router::new()
        .route("/plaintext", get(async || "Hello, World!"))
        .route("/both", get(both))
        .route("/echo", post(async |body: Bytes| body))
        .with_state(())
}

async fn read_body(response: ResponseFuture) -> Bytes {
    let body = response.await.expect("the upstream answers").into_body();
    to_bytes(Body::new(body), usize::MAX).await.expect("it has a body")
}

async fn accept_all(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let router = router.clone();
        match tls.clone() {
            Some(tls) => tokio::spawn(async move {
                if let Ok(stream) = tls.accept(stream).await {
                    serve(stream, router).await;
                }
            }),
            None => tokio::spawn(serve(stream, router)),
        };
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let service = TowerToHyperService::new(router);
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
