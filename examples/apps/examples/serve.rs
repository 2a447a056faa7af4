//! Serves MiniLM's embeddings over HTTP, from one shared session, with a deadline for each request and bounded memory.
//!
//! `POST /embed` takes `{"texts": ["…"]}`, and gives `{"embeddings": [[…]]}` with a unit vector for each text.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::post,
};
use clap::Parser;
use onnx_lift::{Arena, Session, opset18::*, prelude::*};
use onnx_lift_apps::{Engine, file};
use serde::{Deserialize, Serialize};
use tokenizers::{EncodeOptions, Tokenizer};
use tokio::{net::TcpListener, sync::Semaphore};

mod minilm {
    include!(concat!(env!("OUT_DIR"), "/minilm.rs"));
}

/// With the runs at one time, these bound the memory of the runs.
const MOST_TEXTS: usize = 32;
const MOST_TOKENS: usize = 256;
/// With the requests at one time, this bounds the memory of those that wait.
const MOST_BODY_BYTES: usize = 256 << 10;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The milliseconds that a request may take, with its wait for a run
    #[arg(long, default_value = "5000")]
    deadline: u64,
    /// The runs at one time
    #[arg(long, default_value = "2")]
    runs: u16,
    /// The requests at one time; more are refused
    #[arg(long, default_value = "64")]
    requests: u16,
    #[command(flatten)]
    engine: Engine,
}

ports! {
    struct Outputs {
        embeddings: f32 ["batch", "?"],
    }
}

/// MiniLM, and the mean over each text's tokens.
struct Embedder(minilm::Model);

impl Lifted for Embedder {
    const ORIGIN: Origin = minilm::ORIGIN;
    type Inputs<S: Stage> = minilm::Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> onnx_lift::Result<Self> {
        minilm::Model::load(weights).map(Self)
    }

    fn main_graph(&self, inputs: minilm::Inputs) -> Outputs {
        let is_token = cast::<f32>(unsqueeze(inputs.attention_mask, [2]));
        let hidden = self.0.main_graph(inputs).last_hidden_state;
        Outputs { embeddings: lp_normalization(reduce_sum(hidden * is_token).axes([1]).keepdims(0)).into() }
    }
}

struct Service {
    session: Session<Embedder>,
    tokenizer: Tokenizer,
    deadline: Duration,
    requests: Semaphore,
    runs: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Texts {
    texts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Embeddings {
    embeddings: Vec<Vec<f32>>,
}

type Refusal = (StatusCode, String);

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let (router, listener) = (router(&args)?, TcpListener::bind(args.listen).await?);
    eprintln!("Listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

fn router(args: &Args) -> Result<Router> {
    // An idle service then holds neither the memory of its largest batch nor a core.
    let options = args.engine.options("minilm").arena(Arena::Shrink).spinning(false);
    let service = Arc::new(Service {
        session: Embedder::open(file("minilm", "model.onnx"), options)?,
        tokenizer: tokenizers::from_file(file("minilm", "tokenizer.json")).map_err(|error| anyhow!(error))?,
        deadline: Duration::from_millis(args.deadline),
        requests: Semaphore::new(args.requests.into()),
        runs: Arc::new(Semaphore::new(args.runs.into())),
    });
    let limited = post(embed).layer(middleware::from_fn_with_state(service.clone(), within_limits));
    Ok(Router::new().route("/embed", limited).layer(DefaultBodyLimit::max(MOST_BODY_BYTES)).with_state(service))
}

/// At the deadline, or when the client goes away, the request's future is dropped. That stops its run.
async fn within_limits(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let Ok(_place) = service.requests.try_acquire() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting; try again").into_response();
    };
    let answer = tokio::time::timeout(service.deadline, next.run(request)).await;
    answer.unwrap_or_else(|_| (StatusCode::GATEWAY_TIMEOUT, "the deadline has passed").into_response())
}

async fn embed(
    State(service): State<Arc<Service>>,
    Json(Texts { texts }): Json<Texts>,
) -> Result<Json<Embeddings>, Refusal> {
    if !(1..=MOST_TEXTS).contains(&texts.len()) {
        return Err((StatusCode::UNPROCESSABLE_ENTITY, format!("send 1 to {MOST_TEXTS} texts")));
    }
    // The work outlasts a dropped request for a moment, so it is the work that holds the permit.
    let (permit, shared) = (service.runs.clone().acquire_owned().await.map_err(internal)?, service.clone());
    let tokenizing = tokio::task::spawn_blocking(move || (batch(&shared.tokenizer, &texts), permit));
    let (inputs, permit) = tokenizing.await.map_err(internal)?;
    let session = service.session.with_run_options(move |_| {
        let _held = &permit;
        Ok(())
    });
    let embeddings = session.run_async(inputs.map_err(internal)?).await.map_err(internal)?.embeddings;
    let rows = embeddings.as_slice().map_err(internal)?.chunks(embeddings.shape()[1]);
    Ok(Json(Embeddings { embeddings: rows.map(<[f32]>::to_vec).collect() }))
}

/// The cause names lines of the source, so it goes to the log and not to the client.
fn internal(cause: impl std::fmt::Display) -> Refusal {
    eprintln!("error: {cause}");
    (StatusCode::INTERNAL_SERVER_ERROR, "the texts could not be embedded".into())
}

/// The texts' tokens, cut to the longest that the model knows, and padded to the longest among them.
fn batch(tokenizer: &Tokenizer, texts: &[String]) -> Result<minilm::Inputs<Tensors<'static>>> {
    let mut rows: Vec<Vec<i64>> = Vec::new();
    for text in texts {
        let encoded = tokenizer.encode(&**text, &EncodeOptions::default()).wait().map_err(|error| anyhow!(error))?;
        // The tokenizer pads with id 0.
        let mut row: Vec<i64> = encoded[0].ids().iter().map(|id| i64::from(*id)).filter(|id| *id != 0).collect();
        if row.len() > MOST_TOKENS {
            // The last token marks the end, and stays.
            row.drain(MOST_TOKENS - 1..row.len() - 1);
        }
        rows.push(row);
    }
    let length = rows.iter().map(Vec::len).max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(length, 0));
    let (shape, ids) = ([rows.len(), length], rows.concat());
    Ok(minilm::Inputs {
        attention_mask: Tensor::new(shape, ids.iter().map(|id| i64::from(*id != 0)).collect())?,
        token_type_ids: Tensor::full(shape, 0)?,
        input_ids: Tensor::new(shape, ids)?,
    })
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpStream,
    };

    use super::*;

    /// In milliseconds. No test reaches it.
    const LONG_DEADLINE: &str = "3600000";
    const TIMEOUT: Duration = Duration::from_secs(600);

    /// A service on a free port of the loopback interface. It ends with its runtime.
    fn start(flags: &[&str]) -> Result<(tokio::runtime::Runtime, SocketAddr)> {
        let (runtime, args) = (tokio::runtime::Runtime::new()?, Args::parse_from(["serve"].iter().chain(flags)));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        runtime.spawn(axum::serve(listener, router(&args)?).into_future());
        Ok((runtime, address))
    }

    /// Sends the head of a request whose body has this length.
    fn begin(address: SocketAddr, length: usize) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        write!(stream, "POST /embed HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n")?;
        Ok(stream)
    }

    /// The status and the body.
    fn answer(mut stream: TcpStream) -> Result<(u16, String)> {
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Ok((head.split(' ').nth(1).unwrap().parse()?, body.into()))
    }

    fn ask(address: SocketAddr, texts: &[&str]) -> Result<(u16, String)> {
        let body = serde_json::json!({ "texts": texts }).to_string();
        let mut stream = begin(address, body.len())?;
        stream.write_all(body.as_bytes())?;
        answer(stream)
    }

    #[test]
    fn a_text_has_the_same_unit_vector_alone_and_in_a_batch() -> Result<()> {
        let (_runtime, address) = start(&["--deadline", LONG_DEADLINE])?;
        let embed = |texts: &[&str]| Ok(serde_json::from_str::<Embeddings>(&ask(address, texts)?.1)?.embeddings);
        let (alone, both): (Result<_>, Result<_>) = (embed(&["bake bread"]), embed(&["a b c d e", "bake bread"]));
        let (alone, both) = (alone?, both?);
        let cosine = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        assert!((cosine(&alone[0], &both[1]) - 1.0).abs() < 1e-4 && cosine(&alone[0], &both[0]) < 0.99);
        assert_eq!([ask(address, &[])?.0, ask(address, &["a"; MOST_TEXTS + 1])?.0], [422; 2]);
        Ok(())
    }

    #[test]
    fn a_request_beyond_the_limit_is_rejected() -> Result<()> {
        let (_runtime, address) = start(&["--requests", "1", "--deadline", LONG_DEADLINE])?;
        // Neither request sends its body, so whichever is admitted first gets no response.
        let (sender, receiver) = std::sync::mpsc::channel();
        for stream in [begin(address, 10)?, begin(address, 10)?] {
            let sender = sender.clone();
            std::thread::spawn(move || answer(stream).map(|(status, _)| sender.send(status)));
        }
        assert_eq!(receiver.recv_timeout(TIMEOUT)?, 503);
        Ok(())
    }

    #[test]
    fn a_stalled_request_releases_its_permit_at_its_deadline() -> Result<()> {
        let (_runtime, address) = start(&["--requests", "1", "--deadline", "50"])?;
        for _ in 0..2 {
            assert_eq!(answer(begin(address, 10)?)?.0, 504);
        }
        Ok(())
    }
}
