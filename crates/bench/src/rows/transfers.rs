//! Copies from and to ordinary host memory.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use twinlane::{Buffer, Priority, Stream};
use twinlane_backend::{Address, RawStream};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::measure::{medians, seconds};
use crate::plan::pattern;
use crate::raw::Raw;

const NAMES: [&str; 3] = ["Twinlane", "the baseline", "cudarc"];

/// A stream and a buffer for each side, in the order of [`NAMES`].
struct Ends<'a> {
    len: usize,
    ours: (Stream, Buffer<u32>),
    raw: (Raw<'a>, RawStream, Address),
    peer: Option<(Arc<CudaStream>, CudaSlice<u32>)>,
}

impl<'a> Ends<'a> {
    fn new(bench: &'a Bench, len: usize) -> Result<Self> {
        let (stream, raw) = (bench.gpu.stream(Priority::Normal)?, Raw::new(&bench.gpu)?);
        let (buffer, raw_stream, address) = (stream.zeros(len)?, raw.stream()?, raw.alloc(len)?);
        let mut ends = Self { len, ours: (stream, buffer), raw: (raw, raw_stream, address), peer: None };
        if let Some(context) = bench.cudarc()? {
            let stream = context.new_stream()?;
            ends.peer = Some((stream.clone(), stream.alloc_zeros(len)?));
        }
        bench.gpu.synchronize()?;
        Ok(ends)
    }

    fn sides(&self) -> usize {
        2 + usize::from(self.peer.is_some())
    }

    #[inline]
    fn upload(&mut self, side: usize, data: &[u32]) -> Result<()> {
        match (side, &mut self.peer) {
            (0, _) => Ok(self.ours.0.write(&mut self.ours.1, data)?),
            (2, Some((stream, buffer))) => Ok(stream.memcpy_htod(data, buffer)?),
            _ => self.raw.0.upload(self.raw.1, self.raw.2, data),
        }
    }

    fn wait(&self, side: usize) -> Result<()> {
        match (side, &self.peer) {
            (0, _) => Ok(self.ours.0.synchronize()?),
            (2, Some((stream, _))) => Ok(stream.synchronize()?),
            _ => self.raw.0.wait(self.raw.1),
        }
    }

    fn download(&self, side: usize, data: &mut [u32]) -> Result<()> {
        match (side, &self.peer) {
            (0, _) => Ok(self.ours.0.download_into(data, &self.ours.1)?),
            (2, Some((stream, buffer))) => {
                Ok(stream.memcpy_dtoh(buffer, data).and_then(|()| stream.synchronize())?)
            }
            _ => self.raw.0.download(self.raw.1, data, self.raw.2),
        }
    }

    fn check(&self, expected: &[u32]) -> Result<()> {
        let mut found = vec![0; self.len];
        for (side, name) in NAMES.iter().enumerate().take(self.sides()) {
            found.fill(0);
            self.download(side, &mut found)?;
            ensure!(found == expected, "{name} uploaded the wrong data");
        }
        Ok(())
    }
}

fn large(bench: &Bench) -> Vec<u32> {
    pattern(bench.size(256 << 20, 256 << 10) / 4, 1)
}

fn with_rates(times: &[f64], data: &[u32]) -> Vec<Figure> {
    let rate = |side: usize| size_of_val(data) as f64 / times[side] / 1e9;
    vec![Figure::time(times).note(format!("{:.1} GB/s against {:.1}", rate(0), rate(1)))]
}

pub fn upload(bench: &Bench) -> Result<Vec<Figure>> {
    let data = large(bench);
    let mut ends = Ends::new(bench, data.len())?;
    let times = medians(bench, 9, ends.sides(), |side| {
        seconds(1, || ends.upload(side, &data).and_then(|()| ends.wait(side)))
    })?;
    ends.check(&data)?;
    Ok(with_rates(&times, &data))
}

pub fn download(bench: &Bench) -> Result<Vec<Figure>> {
    let data = large(bench);
    let (mut ends, mut found) = (Ends::new(bench, data.len())?, vec![0; data.len()]);
    (0..ends.sides()).try_for_each(|side| ends.upload(side, &data).and_then(|()| ends.wait(side)))?;
    let times = medians(bench, 9, ends.sides(), |side| {
        // This touches every page, and spoils what the last side left.
        found.iter_mut().step_by(256).for_each(|value| *value = !*value);
        let time = seconds(1, || ends.download(side, &mut found))?;
        ensure!(found == data, "{} downloaded the wrong data", NAMES[side]);
        Ok(time)
    })?;
    Ok(with_rates(&times, &data))
}

pub fn upload_small(bench: &Bench) -> Result<Vec<Figure>> {
    let batch: Vec<_> = (0..bench.size(100, 3)).map(|seed| pattern(16, seed)).collect();
    let mut ends = Ends::new(bench, 16)?;
    let times = medians(bench, 201, ends.sides(), |side| {
        // Only the baseline has its buffer at hand. The others make one each time, and free the last.
        let time = seconds(1, || {
            batch.iter().try_for_each(|data| match (side, &mut ends.peer) {
                (0, _) => Ok(ends.ours.0.upload(data).map(|new| ends.ours.1 = new)?),
                (2, Some((stream, buffer))) => Ok(stream.clone_htod(data).map(|new| *buffer = new)?),
                _ => ends.upload(side, data),
            })
        })?;
        ends.wait(side).map(|()| time / batch.len() as f64)
    })?;
    ends.check(&batch[batch.len() - 1])?;
    Ok(vec![Figure::time(&times)])
}
