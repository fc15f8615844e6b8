//! What a map lists: `bad-root`, `duplicate-root` and `wrong-base`.

use jitrig_model::facts::Level;
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::PAGE;
use jitrig_model::reference::Tag;
use jitrig_model::typing::Declared;
use rustc_hash::FxHashSet;

use super::{Fault, Judge};
use crate::pointers::{Points, Uses};
use crate::program::Target;
use crate::values::graph::{Call, CallId, Graph, Listing, Node, NodeId, Storage};

impl Judge<'_, '_> {
    pub(super) fn listed_roots(&mut self) {
        let graph = self.evidence.graph();
        let junk = self.junk();
        for (id, call) in (0..).zip(&graph.calls) {
            let Some(record) = call.record else { continue };
            let (roots, pointers) = graph.listings_of(call).split_at(call.roots());
            for root in roots {
                let (mut level, origin) = junk[root.before as usize];
                // A collector passes over a word without the tag, which matters only if it is still a pointer.
                let has_no_tag = self.evidence.program.facts.tagging.has_immediates()
                    && matches!(graph.node(origin), Node::Offset(..));
                let uses = self.evidence.uses[root.after as usize];
                let is_used_untagged = match self.evidence.program.may_undo_tag(0) {
                    true => uses.contains(Uses::POINTER),
                    false => uses.contains(Uses::DEREFERENCED) && !uses.contains(Uses::POINTER),
                };
                if has_no_tag && !is_used_untagged {
                    level = Level::None;
                }
                let cause = self.misplaced(call, root).or_else(|| Some((level, self.describe_junk(origin)?)));
                if let Some((level, cause)) = cause.filter(|&(level, _)| level > Level::None) {
                    self.report_bad_root(level, id, root, cause, origin);
                }
            }
            self.duplicates(id, graph.listings_of(call));
            for (pair, pointer) in record.derived.iter().zip(pointers) {
                let base = roots.iter().find(|root| root.location == pair.base);
                base.into_iter().for_each(|base| self.check_base(id, base, pointer));
            }
        }
    }

    /// For each node, how sure it is that no root may hold it on some path, and the node to blame.
    fn junk(&self) -> Vec<(Level, NodeId)> {
        let (graph, users) = (self.evidence.graph(), &self.evidence.values.users);
        let mut junk = Vec::from_iter(graph.ids().map(|id| (self.unfit(id), id)));
        let seeds = Vec::from_iter(graph.ids().filter(|&id| junk[id as usize].0 > Level::None));
        users.propagate(seeds.into_iter(), |from, to| {
            // The first map to list it as a root takes the blame.
            let passes = matches!(
                graph.node(to),
                Node::Phi(..) | Node::Crossing { .. } | Node::Listed { is_derived: true, .. }
            );
            let is_worse = passes && junk[from as usize].0 > junk[to as usize].0;
            if is_worse {
                junk[to as usize] = junk[from as usize];
            }
            is_worse
        });
        junk
    }

    fn unfit(&self, id: NodeId) -> Level {
        let (evidence, program) = (&self.evidence, self.evidence.program);
        let (graph, tagging) = (evidence.graph(), &program.facts.tagging);

        let takes_integers = tagging.has_immediates() || tagging.outside_heap;
        let is_integer = |id: NodeId| (evidence.values.points[id as usize] - Points::NEGATED).is_empty();
        let is_reference = |id: NodeId| evidence.witnesses[id as usize].exact == Level::Error;
        match *graph.node(id) {
            Node::Clobbered { call, .. } if !program.leaves_junk(graph.calls[call as usize].target) => {
                Level::None
            }
            // A stub that is called through a table may keep every register.
            Node::Clobbered { call, .. }
                if let Call { target: Target::Indirect, record: None, .. } = graph.calls[call as usize] =>
            {
                Level::Suspect
            }
            Node::Undefined | Node::Clobbered { .. } | Node::Overwritten { .. } | Node::ReturnAddress => {
                Level::Error
            }
            _ if evidence.declared(id) == Some(Declared::Primitive) => Level::Error,
            Node::Constant(word) => {
                let is_fine = |address| {
                    address == 0 || tagging.outside_heap || !tagging.heap_only && program.is_static(address)
                };
                match tagging.address(word) {
                    Some(address) if is_fine(address) => Level::None,
                    Some(address) if program.is_static(address) => Level::Error,
                    // Past a tag test that it never passes, code may compute with a static object as if it were an integer.
                    Some(address) if tagging.has_immediates() && address >= PAGE => Level::Suspect,
                    Some(_) => Level::Error,
                    None => Level::None,
                }
            }
            Node::Offset(base, Some(by)) if tagging.has_immediates() && is_reference(base) => {
                let loses_tag =
                    |tag: &Tag| tagging.address(tag.value.wrapping_add_signed(by.into())).is_none();
                if tagging.references.iter().all(loses_tag) { Level::Error } else { Level::None }
            }
            _ if takes_integers => Level::None,
            Node::Computed(inputs) if inputs.into_iter().any(is_reference) => Level::None,
            // One of two may be a mask that selects the other.
            Node::Computed(inputs)
                if inputs.iter().all(|&input| input != Graph::UNMOVING)
                    && !inputs.into_iter().all(is_integer) =>
            {
                Level::Suspect
            }
            Node::Computed(_) => Level::Error,
            Node::Converted(..) if is_integer(id) && self.is_null(id) => Level::None,
            Node::Offset(..) | Node::Sum(_) | Node::Difference(_) | Node::Converted(..) if is_integer(id) => {
                Level::Error
            }
            Node::Offset(base, Some(_)) if !tagging.interior && tagging.header == 0 => match graph
                .node(graph.identity(base))
            {
                Node::Allocation if !matches!(graph.node(base), Node::Listed { is_derived: true, .. }) => {
                    Level::Error
                }
                _ if matches!(graph.node(base), Node::Listed { is_derived: false, .. })
                    && evidence.values.points[base as usize] == Points::HEAP =>
                {
                    Level::Suspect
                }
                _ => Level::None,
            },
            _ => Level::None,
        }
    }

    /// Null is null in either form.
    fn is_null(&self, id: NodeId) -> bool {
        let graph = self.evidence.graph();
        let is_null = |origin| matches!(graph.node(origin), Node::Immediate(_) | Node::Constant(0));
        graph.origins(id, Node::inputs).is_none_or(|all| all.into_iter().all(is_null))
    }

    fn describe_junk(&self, id: NodeId) -> Option<String> {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let at = || program.image.symbols.describe(graph.addresses[id as usize]);
        (self.unfit(id) > Level::None).then(|| match *graph.node(id) {
            Node::Undefined => "has not been written on some path".to_owned(),
            Node::Clobbered { .. } => format!("holds what the call at {} left in a register", at()),
            Node::Overwritten { .. } => format!("was below sp at {}", at()),
            Node::ReturnAddress => "holds the return address".to_owned(),
            Node::Argument(_) => {
                "holds something of the caller's that is not passed as a reference".to_owned()
            }
            Node::Result(_) => format!("holds the result of the call at {}, which is no reference", at()),
            Node::Constant(word) if program.is_static(word) => {
                "holds the address of code or static data".to_owned()
            }
            Node::Constant(word) => {
                format!("holds the constant {}, which is no reference", program.abi.signed(word))
            }
            Node::Offset(base, Some(by)) if self.evidence.values.may_move(base) => {
                format!("points {by} bytes from the start of an object")
            }
            _ => format!("holds the integer computed at {}", at()),
        })
    }

    fn misplaced(&self, call: &Call, root: &Listing) -> Option<(Level, String)> {
        let program = self.evidence.program;
        let size = if root.is_narrow { program.slot_size() } else { program.word() };
        let spared = match call.target {
            Target::Interrupt => program.abi.red_zone as i32,
            target => program.pops(target),
        };
        let (level, cause) = match root.storage {
            Storage::Register(reg) if reg == program.sp() => (Level::Error, "is no reference"),
            Storage::Register(reg) if self.evidence.summaries.spoilt_by(call.target).contains(reg) => (
                if self.evidence.is_needed(root.after) { Level::Error } else { Level::Suspect },
                "is a register that the callee overwrites",
            ),
            Storage::Register(reg) if call.keeps.contains(reg) => return None,
            // Listing a dead register costs a collector nothing.
            Storage::Register(_) => (Level::Suspect, "is a register that the call does not preserve"),
            Storage::Slot(slot) if slot.offset % size != 0 => (
                Level::Error,
                if root.is_narrow { "is not aligned to four bytes" } else { "is not aligned to a word" },
            ),
            Storage::Slot(slot) if slot.above(call.sp)? < -spared => {
                (Level::Error, "lies outside the frame, below sp")
            }
            Storage::Slot(_) => return None,
        };
        Some((level, cause.to_owned()))
    }

    pub(super) fn report_bad_root(
        &mut self,
        level: Level,
        call: CallId,
        root: &Listing,
        cause: String,
        origin: NodeId,
    ) {
        if !self.is_new(level, Kind::BadRoot, call, Some(root.storage)) {
            return;
        }
        let (name, place, graph) = (self.name(call, root.storage), self.place(call), self.evidence.graph());
        let message = format!("the map for {place} lists {name}, which {cause}");
        let help = format!("list {name} only where it holds a reference on every path, or clear it first");
        let mut fault =
            Fault::new(level, Kind::BadRoot, call, message, help).at(root.storage, "no reference".to_owned());
        let is_made_here = !matches!(graph.node(origin), Node::Undefined | Node::ReturnAddress)
            && self.unfit(origin) > Level::None;
        fault.origin =
            is_made_here.then_some((graph.addresses[origin as usize], "the value comes from here"));
        self.report(fault);
    }

    fn duplicates(&mut self, call: CallId, listings: &[Listing]) {
        if self.evidence.program.image.rules.allows_duplicates || listings.len() < 2 {
            return;
        }
        let (all, mut seen) =
            (FxHashSet::from_iter(listings.iter().map(|listing| listing.storage)), FxHashSet::default());
        let program = self.evidence.program;
        let upper_half = |listing: &Listing| match listing.storage {
            Storage::Slot(slot) if !listing.is_narrow && program.slot_size() < program.word() => {
                slot.plus(program.slot_size().into()).map(Storage::Slot)
            }
            _ => None,
        };
        for listing in listings {
            let overlaps = upper_half(listing).is_some_and(|half| all.contains(&half));
            if (overlaps || !seen.insert(listing.storage))
                && self.is_new(Level::Error, Kind::DuplicateRoot, call, Some(listing.storage))
            {
                let (name, place) = (self.name(call, listing.storage), self.place(call));
                let message =
                    format!("the map for {place} lists {name} twice, so a collector would move it twice");
                let fault =
                    Fault::new(Level::Error, Kind::DuplicateRoot, call, message, format!("list {name} once"));
                self.report(fault.at(listing.storage, "a root, twice".to_owned()));
            }
        }
    }

    fn check_base(&mut self, call: CallId, base: &Listing, pointer: &Listing) {
        let (evidence, graph) = (&self.evidence, self.evidence.graph());
        let origins = |node| graph.origins(node, Node::ancestors);
        let (Some(of_base), Some(mut of_pointer)) = (origins(base.before), origins(pointer.before)) else {
            return;
        };
        of_pointer.retain(|origin| evidence.values.may_move(*origin));
        let is_object = |&origin: &NodeId| evidence.witnesses[origin as usize].exact == Level::Error;
        let is_shared = |origin: &NodeId| of_base.contains(origin);
        let is_followed =
            |&origin: &NodeId| !matches!(graph.node(origin), Node::Opaque | Node::Clobbered { .. });
        let stray = of_pointer.iter().filter(|origin| !is_shared(origin));
        // The distance between two objects leads from one to the other.
        let subtracts = |id: NodeId| {
            matches!(graph.node(id), Node::Difference(_))
                || evidence.values.points[id as usize] == Points::NEGATED
        };
        let has_distance =
            graph.origins(pointer.before, until_difference).into_iter().flatten().any(subtracts);
        let Some(&stray) = stray
            .clone()
            .find(|origin| is_object(origin) && !has_distance)
            .or(stray.clone().next().filter(|_| !of_pointer.iter().any(is_shared)))
        else {
            return;
        };
        // Two loads may give one object.
        let is_loaded = |&origin: &NodeId| matches!(graph.node(origin), Node::Load | Node::NarrowLoad);
        let is_constant =
            |&origin: &NodeId| is_loaded(&origin) && evidence.declared(origin) == Some(Declared::Reference);
        // So may two constants, which are made anew wherever they are needed.
        if of_base.iter().any(is_constant) && is_constant(&stray) {
            return;
        }
        let is_sure = of_base.iter().chain(&of_pointer).all(is_followed)
            && (is_object(&stray) || !matches!(graph.node(stray), Node::Argument(_) | Node::Result(_)))
            && !(of_base.iter().any(is_loaded) && is_loaded(&stray))
            && evidence.uses[pointer.after as usize].intersects(Uses::DEREFERENCED | Uses::ESCAPES);
        let level = if is_sure { Level::Error } else { Level::Suspect };
        if !self.is_new(level, Kind::WrongBase, call, Some(pointer.storage)) {
            return;
        }
        let (name, base, place) =
            (self.name(call, pointer.storage), self.name(call, base.storage), self.place(call));
        let origin = match graph.node(stray) {
            Node::Argument(_) => "an argument".to_owned(),
            _ => format!(
                "the value made at {}",
                self.evidence.program.image.symbols.describe(graph.addresses[stray as usize])
            ),
        };
        let message = format!(
            "at {place}, {name} is derived from {origin} but paired with {base}, which holds another"
        );
        let help = format!("pair {name} with the root that it was computed from");
        let mut fault = Fault::new(level, Kind::WrongBase, call, message, help)
            .at(pointer.storage, format!("a pointer into {origin}"));
        fault.used =
            self.evidence.use_of(pointer.after).map(|(address, _)| (address, "the pointer is used here"));
        self.report(fault);
    }
}

fn until_difference<'n>(node: &'n Node, graph: &'n Graph) -> &'n [NodeId] {
    if matches!(node, Node::Difference(_)) { &[] } else { node.ancestors(graph) }
}
