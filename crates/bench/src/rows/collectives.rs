//! Collectives. Each rank is a process of this program, and all share the default device over loopback.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use twinlane::{BackendKind, Communicator, CommunicatorOptions, Reduction, Stream, Teardown, internals};
use twinlane_backend::{Collective, Exchange, Link, Membership, Number, RawStream};
use twinlane_ccl::sys::{self, Nccl, ncclComm_t};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::measure::{medians, seconds};

const LEN: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(60);
const ABORT_LIMIT: f64 = 2.0;

pub fn allreduce(bench: &Bench) -> Result<Vec<Figure>> {
    let times = run_job(bench, "allreduce", 2)?;
    let mut figures = vec![Figure::time(&times[..2]).note("2 ranks".into())];
    if let [_, raw, with_event] = times[..] {
        figures.push(Figure::time(&[with_event, raw]).extra("event"));
    }
    Ok(figures)
}

pub fn abort(bench: &Bench) -> Result<Vec<Figure>> {
    let figure = |size| {
        let times = run_job(bench, "abort", size)?;
        let note = format!("{size} ranks; raw, with no graph to wait for: {:.2} s", times[1]);
        anyhow::Ok(Figure::new(&[times[0], ABORT_LIMIT], "s").note(note))
    };
    Ok(vec![figure(2)?, figure(4)?.named("4_ranks")])
}

/// Rank 0's times: ours, then the baseline's. A verbose run adds the baseline's with an event after each call.
fn run_job(bench: &Bench, row: &str, size: usize) -> Result<Vec<f64>> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let spawn = |rank: usize| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--rank-of", row]).args(bench.quick.then_some("--quick"));
        command.args(bench.verbose.then_some("--verbose"));
        command.envs([("RANK", rank.to_string()), ("WORLD_SIZE", size.to_string())]);
        // NCCL lets ranks share a card only if each rank seems to be on a machine of its own.
        command.envs([("TWINLANE_COMM_ADDR", address.to_string()), ("NCCL_HOSTID", format!("rank{rank}"))]);
        command.envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_NET", "Socket"), ("NCCL_IB_DISABLE", "1")]);
        command.stdin(Stdio::piped()).stdout(if rank == 0 { Stdio::piped() } else { Stdio::null() }).spawn()
    };
    let mut ranks = (0..size).map(spawn).collect::<Result<Vec<_>, _>>()?;
    let first = ranks.remove(0).wait_with_output();
    for mut rank in ranks {
        _ = rank.kill();
        rank.wait()?;
    }
    let first = first?;
    ensure!(first.status.success(), "rank 0 of {size} failed");
    let printed = String::from_utf8(first.stdout)?;
    let times =
        printed.lines().find_map(|line| line.strip_prefix("times ")).context("rank 0 gave no times")?;
    Ok(serde_json::from_str(times)?)
}

/// The work of one rank's process.
pub fn run_rank(bench: &Bench, row: &str) -> Result<()> {
    let options = CommunicatorOptions::new().timeout(TIMEOUT).startup_timeout(TIMEOUT);
    let comm = Communicator::from_env_with(Some(&bench.gpu), &options)?;
    let stream = bench.gpu.current_stream();
    let raw = Raw::join(&comm, &stream)?;
    let ones = stream.upload(&[1f32; LEN])?;
    let mut sums = [stream.zeros::<f32>(LEN)?, stream.zeros::<f32>(LEN)?];
    let src = ones.address()?;
    let dst = sums[1].address()?;
    let batch = if row == "abort" { 1 } else { bench.size(32, 2) };
    // Batches of one side differ by up to a factor of two, so a steady median takes many.
    let rounds = if row == "abort" { 1 } else { 135 };
    let backend = internals::backend(&bench.gpu);
    let event = backend.create_event(false)?;
    let mut times = medians(bench, rounds, if bench.verbose { 3 } else { 2 }, |side| {
        let time = match side {
            0 => seconds(batch, || comm.all_reduce_into(&stream, &mut sums[0], &ones, Reduction::Sum)),
            1 => seconds(batch, || raw.all_reduce(&stream, dst, src)),
            _ => seconds(batch, || {
                raw.all_reduce(&stream, dst, src)?;
                // SAFETY: the event and the stream are of this device.
                anyhow::Ok(unsafe { backend.record_event(event, RawStream(stream.raw() as _)) }?)
            }),
        };
        stream.synchronize()?;
        time
    })?;
    for sum in &sums {
        ensure!(stream.download(sum)? == [comm.size() as f32; LEN], "an all-reduce gave a wrong sum");
    }
    let (graph, ()) =
        bench.gpu.capture(|stream| comm.all_reduce_into(stream, &mut sums[0], &ones, Reduction::Sum))?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    if comm.rank() > 0 {
        // This rank takes no more part. Its standard input closes when the parent process ends, at the latest.
        std::io::read_to_string(std::io::stdin())?;
        std::process::exit(0);
    }
    if row == "abort" {
        stream.replay(&graph)?;
        let ours = time_abort(&stream, || {
            ensure!(comm.abort() == Teardown::Clean, "the abort was not clean");
            Ok(())
        })?;
        ensure!(stream.download(&sums[0]).is_err(), "an aborted result could be read");
        raw.all_reduce(&stream, dst, src)?;
        times = vec![ours, time_abort(&stream, || raw.abort())?];
    }
    println!("times {times:?}");
    Ok(())
}

fn time_abort(stream: &Stream, abort: impl FnOnce() -> Result<()>) -> Result<f64> {
    std::thread::sleep(Duration::from_millis(200));
    ensure!(!stream.is_idle()?, "the all-reduce is not stuck");
    let start = Instant::now();
    abort()?;
    stream.synchronize()?;
    Ok(start.elapsed().as_secs_f64())
}

/// A second communicator of the same ranks, which the runtime knows nothing of.
enum Raw {
    /// An ordinary, blocking NCCL communicator.
    Nccl(&'static Nccl, ncclComm_t),
    Backend(Arc<dyn Link>),
}

fn check(status: sys::ncclResult_t) -> Result<()> {
    ensure!(status == sys::ncclSuccess, "a raw NCCL call failed with {status}");
    Ok(())
}

impl Raw {
    fn join(comm: &Communicator, stream: &Stream) -> Result<Self> {
        let backend = internals::backend(comm.device());
        let rank = comm.rank();
        let size = comm.size();
        let mut id = stream.upload(&[if rank == 0 { backend.unique_id()? } else { [0; 128] }])?;
        comm.broadcast(stream, &mut id, 0)?;
        let id = stream.download(&id)?[0];
        if comm.device().backend() != BackendKind::Cuda {
            return Ok(Self::Backend(backend.join(&Membership {
                id,
                rank,
                size,
                deadline: Instant::now() + TIMEOUT,
            })?));
        }
        backend.make_current()?;
        let api = &twinlane_ccl::nccl()?.api;
        let mut raw = std::ptr::null_mut();
        let id = sys::ncclUniqueId { internal: bytemuck::cast(id) };
        // SAFETY: the handle is written to a local, and with no configuration the call blocks.
        check(unsafe {
            (api.ncclCommInitRankConfig)(&mut raw, size as _, id, rank as _, std::ptr::null_mut())
        })?;
        Ok(Self::Nccl(api, raw))
    }

    #[inline]
    fn all_reduce(&self, stream: &Stream, dst: u64, src: u64) -> Result<()> {
        // SAFETY: both buffers have `LEN` elements, and all their work is on this stream.
        unsafe {
            match self {
                Self::Nccl(api, comm) => check((api.ncclAllReduce)(
                    src as _,
                    dst as _,
                    LEN,
                    sys::ncclFloat32,
                    sys::ncclSum,
                    *comm,
                    stream.raw().cast(),
                )),
                Self::Backend(link) => {
                    let work = Collective {
                        exchange: Exchange::AllReduce(Reduction::Sum),
                        number: Number::F32,
                        count: LEN,
                        src,
                        dst,
                    };
                    Ok(internals::backend(stream.device()).communicate(
                        &**link,
                        RawStream(stream.raw() as _),
                        &[work],
                    )?)
                }
            }
        }
    }

    fn abort(self) -> Result<()> {
        match self {
            // SAFETY: the communicator is not used again.
            Self::Nccl(api, comm) => check(unsafe { (api.ncclCommAbort)(comm) }),
            Self::Backend(link) => {
                link.interrupt();
                Ok(link.close()?)
            }
        }
    }
}
