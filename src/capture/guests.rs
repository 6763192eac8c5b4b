//! The pool buffers that a capture meets: when they get their places and their uploaded contents.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use twinlane_backend::Result;

use super::recorder::{BranchId, Guest, Recorder};
use crate::buffer::{Allocation, Region, Use};
use crate::op::{Op, Ready};

fn key(memory: &Arc<Allocation>) -> usize {
    Arc::as_ptr(memory).addr()
}

impl Recorder {
    /// Enters a buffer just made in the capture's pool.
    pub(super) fn adopt(&mut self, memory: &Arc<Allocation>, constant: Option<Arc<Allocation>>) {
        self.guests.insert(
            key(memory),
            Guest { _memory: Arc::downgrade(memory), held: None, unborn: true, constant },
        );
        self.unrevealed.push(Arc::downgrade(memory));
        self.own.push((Arc::downgrade(memory), memory.tenant().map_or(0, |tenant| tenant.id)));
    }

    /// Lets the capture use a pool buffer without keeping it. The caller sees to it that its place holds the
    /// right data at every replay.
    pub fn borrow(&mut self, memory: &Arc<Allocation>) {
        self.guests.insert(
            key(memory),
            Guest { _memory: Arc::downgrade(memory), held: None, unborn: false, constant: None },
        );
    }

    /// Adds the copy that gives an uploaded buffer memory of its own.
    pub(super) fn materialize(&mut self, branch: BranchId, memory: &Arc<Allocation>) -> Result<()> {
        let constant = self.guests.get_mut(&key(memory)).and_then(|guest| guest.constant.take());
        let (Some(constant), Some(tenant)) = (constant, memory.tenant()) else { return Ok(()) };
        let (dst, src) = (Region::first(memory, tenant.bytes), Region::first(&constant, tenant.bytes));
        self.copy(branch, "upload", dst, src)
    }

    /// A barrier may reach any buffer whose address has been taken, so those get their data and are entered.
    pub(super) fn reveal(&mut self, branch: BranchId) -> Result<()> {
        for memory in std::mem::take(&mut self.unrevealed).iter().filter_map(Weak::upgrade) {
            if memory.tenant().is_some_and(|tenant| tenant.spot().is_some()) {
                self.materialize(branch, &memory)?;
                self.meet(&memory);
            } else {
                self.unrevealed.push(Arc::downgrade(&memory));
            }
        }
        Ok(())
    }

    /// A buffer of this capture's that is still alive.
    pub(super) fn own_buffer(&self, tenant: u64) -> Option<Arc<Allocation>> {
        self.own[self.own.binary_search_by_key(&tenant, |own| own.1).ok()?].0.upgrade()
    }

    pub(super) fn meet(&mut self, memory: &Arc<Allocation>) {
        let Some((tenant, spot)) = memory.tenant().and_then(|tenant| Some((tenant, tenant.spot()?))) else {
            return;
        };
        let stranger = || Guest {
            _memory: Arc::downgrade(memory),
            held: Some(memory.clone()),
            unborn: false,
            constant: None,
        };
        if std::mem::take(&mut self.guests.entry(key(memory)).or_insert_with(stranger).unborn) {
            self.footprint.note_birth(spot, tenant.id);
        }
    }

    /// For an operation on pool buffers, which may first need their places and their uploaded contents.
    pub(super) fn record_in_pool(
        &mut self,
        branch: BranchId,
        op: Op<'_>,
        uses: &[Use<'_>],
        queue: impl FnOnce(&Ready<'_>) -> Result<()>,
    ) -> Result<()> {
        for operand in uses {
            if operand
                .region
                .memory
                .tenant()
                .is_some_and(|tenant| operand.mode.writes() || tenant.spot().is_some())
            {
                self.materialize(branch, operand.region.memory)?;
            }
        }
        let constant = |operand: &Use<'_>| {
            operand
                .region
                .memory
                .tenant()
                .and_then(|_| self.guests.get(&key(operand.region.memory))?.constant.clone())
        };
        let constants: SmallVec<[_; 8]> = uses.iter().map(constant).collect();
        let mut placed = SmallVec::<[_; 8]>::new();
        for (operand, constant) in uses.iter().zip(&constants) {
            placed.push(match (constant, operand.region.memory.tenant()) {
                (Some(constant), _) => Some(operand.at(constant, constant.address(), 0)),
                (None, Some(tenant)) if tenant.spot().is_none() => None,
                (None, _) => Some(operand.place()?),
            });
        }
        if placed.iter().any(Option::is_none) {
            let reach = self.dag.reduce(&mut self.parents(branch, &op, placed.iter().flatten()));
            let judge = |segment: &Arc<Allocation>, range: &_| {
                self.footprint.hazards(segment, range, true).all(|node| self.dag.reaches(&reach, node))
            };
            for (operand, place) in uses.iter().zip(&mut placed).filter(|(_, place)| place.is_none()) {
                operand.region.memory.tenant().map(|tenant| tenant.settle(&judge)).transpose()?;
                *place = Some(operand.place()?);
            }
        }
        uses.iter()
            .zip(&constants)
            .filter(|pair| pair.1.is_none())
            .for_each(|pair| self.meet(pair.0.region.memory));
        let places: SmallVec<[_; 8]> = placed.into_iter().flatten().collect();
        self.add(branch, op, &places, queue)
    }
}
