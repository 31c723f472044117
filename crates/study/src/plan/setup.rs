//! What each arm runs on a case.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    Arg, ArmRole, Buffer, BufferRole, Call, CallFrom, Entry, Kind, Program, Ready, Service, Setup,
    Subject,
};

use super::fan_out::Cell;
use super::fill::Filler;
use super::keys::kind_of;
use crate::manifest::{self, Cpus, Native, Run, Varying, limits, suggest};

/// The setups of a case: in the first replica, in the further ones, and as built.
type Cells = (Box<[Setup]>, Vec<Box<[Setup]>>, Box<[Setup]>);

impl<'a> Filler<'a> {
    /// `None` once the plan has outgrown its limit.
    pub fn cells(&mut self, case: usize) -> Option<Cells> {
        self.case = case;
        let Some(replicas) = self.fan_out.replicas else {
            return Some((self.setups(0)?, Vec::new(), Box::default()));
        };
        let first = self.setups(1)?;
        let further = (2..=replicas).map(|replica| self.setups(replica)).collect::<Option<_>>()?;
        let as_built = Some(self.setups(0)?).filter(|as_built| *as_built != first);
        Some((first, further, as_built.unwrap_or_default()))
    }

    fn setups(&mut self, replica: u32) -> Option<Box<[Setup]>> {
        self.replica = replica;
        let mut setups: Vec<Setup> = Vec::with_capacity(self.arms.all.len());
        for arm in 0..self.arms.all.len() {
            self.arm = arm;
            let setup = self.setup(setups.first().map(|baseline| &baseline.subject));
            self.spend(64 * (setup.needs.len() + setup.rules.len()))?;
            setups.push(setup);
        }
        Some(setups.into())
    }

    fn setup(&mut self, baseline: Option<&Subject>) -> Setup {
        let (manifest, arm) = (self.manifest, &self.arms.all[self.arm]);
        let measure = &manifest.measure;
        let own = arm.is(ArmRole::Reference).then_some(arm.written);
        let layers = Vec::from_iter([&measure.run].into_iter().chain(own.map(|own| &own.run)));
        let subject = match kind_of(manifest) {
            Kind::Native => Subject::Entry(self.entry(&layers, own.map(|own| &own.native))),
            Kind::Python => Subject::Function(self.function(&layers, own)),
            _ => Subject::Program(self.program(&layers)),
        };
        let model = self.fan_out.graph.model.filter(|_| own.is_none());
        Setup {
            arm: arm.planned.name.as_str().into(),
            cpus: self.cpus(&measure.cpus),
            service: measure.service.as_ref().map(|service| Box::new(self.service(service))),
            rules: self.rules(&subject, baseline.unwrap_or(&subject)).into(),
            // A reference was built by no step.
            sized: if own.is_none() { self.sized_files() } else { Default::default() },
            model: model.map(|node| self.fan_out.demand(node, Cell { replica: 0, ..self.cell() })),
            needs: std::mem::take(&mut self.needs).into_iter().collect(),
            subject,
        }
    }

    fn cpus(&mut self, written: &[Varying<Cpus>]) -> Vec<u32> {
        let cpus: BTreeSet<u32> = self.list(written).into_iter().flat_map(|set| set.0).collect();
        cpus.into_iter().collect()
    }

    fn program(&mut self, layers: &[&Run]) -> Program {
        let measure = &self.manifest.measure;
        let mut outputs: Vec<String> = Vec::new();
        for output in self.list(&measure.outputs) {
            if output.0 == "stdout" {
                let help = "remove it; a rule with `output = \"stdout\"` needs no declaration";
                let span = measure.keys.span_of("outputs");
                self.problems.error(span, "`stdout` cannot be the name of an output file", help);
            } else if !outputs.contains(&output.0) {
                outputs.push(output.0);
            }
        }
        let codes = self.list(&measure.exit_codes).into_iter().flat_map(|codes| codes.0);
        let codes: BTreeSet<i32> = codes.map(i32::from).collect();
        let [prepare, conclude] = [&measure.prepare, &measure.conclude].map(|helper| {
            let layers: Vec<_> = layers.iter().copied().chain([&helper.as_ref()?.0]).collect();
            Some(Box::new(self.command(&layers)))
        });
        Program {
            command: self.command(layers),
            stdin: measure.stdin.as_ref().and_then(|stdin| self.text(stdin)),
            outputs,
            prepare,
            conclude,
            discard_stdout: measure.discard_stdout,
            exit_codes: if codes.is_empty() { vec![0] } else { codes.into_iter().collect() },
            readings: measure.readings.as_ref().and_then(|readings| self.text(readings)),
        }
    }

    fn service(&mut self, service: &manifest::Service) -> Service {
        let ready = match &service.ready {
            None => Ready::Port,
            Some(manifest::Ready::Pattern(pattern)) => {
                Ready::Pattern(self.patterns(std::slice::from_ref(pattern)).join("|"))
            }
            Some(manifest::Ready::Command(ready)) => {
                Ready::Command(self.command(&[&service.run, &ready.0]))
            }
        };
        Service { command: self.command(&[&service.run]), ready, cpus: self.cpus(&service.cpus) }
    }

    /// `own` is a reference's keys, each of which replaces that of [measure].
    fn entry(&mut self, layers: &[&Run], own: Option<&Native>) -> Entry {
        let (manifest, shared) = (self.manifest, &self.manifest.measure.native);
        let giver = |keys: &[&'static str]| {
            own.filter(|own| !own.keys.among(keys).is_empty()).unwrap_or(shared)
        };
        let call = match &giver(&["call", "entry", "args"]).call {
            Some(file) => CallFrom::File(self.frozen_path(file).unwrap_or_default()),
            None => CallFrom::Manifest(self.call(giver(&["entry"]), giver(&["args"]))),
        };
        let passed = |name: &String| match &call {
            CallFrom::Manifest(call) => call.args.contains(&Arg::Buffer(name.clone())),
            CallFrom::File(_) => true,
        };
        let buffers = manifest.buffers.iter().filter(|(name, _)| passed(name));
        let library = giver(&["library"]).library.as_ref();
        Entry {
            buffers: buffers.map(|(name, buffer)| (name.clone(), self.buffer(buffer))).collect(),
            library: library.and_then(|library| self.text(library)).unwrap_or_default(),
            call,
            env: self.env(layers),
            timeout_ns: self.timeout(layers),
        }
    }

    fn call(&mut self, with_entry: &Native, with_args: &Native) -> Call {
        let (args, span) = (self.list(&with_args.args), with_args.keys.span_of("args"));
        let buffers = &self.manifest.buffers;
        if args.len() > limits::ARGS {
            let message =
                format!("{} arguments are over the limit of {}", args.len(), limits::ARGS);
            self.problems.error(span, message, "pass the others in a buffer");
        }
        for arg in &args {
            if let Arg::Buffer(name) = arg
                && !buffers.contains_key(name)
            {
                let help = suggest(name, "buffers", buffers.keys().map(String::as_str));
                self.problems.error(span, format!("`{name}` is no buffer and no integer"), help);
            }
        }
        if with_entry.keys.has("call") {
            let help = "add `entry`, since these `args` replace the `call` of [measure]";
            self.problems.error(span, "this reference names no function", help);
        }
        let entry = self.one(with_entry.entry.as_ref()).unwrap_or_default();
        Call { entry, args, buffers: BTreeMap::new() }
    }

    fn buffer(&mut self, written: &manifest::Buffer) -> Buffer {
        let role = self.one(written.role.as_ref()).unwrap_or_default();
        if matches!(role, BufferRole::Output | BufferRole::Scratch) {
            let help = "give it a `dtype` and a `shape`, or write `role = \"inout\"`";
            written.keys.forbid(&["file"], &format!("the role `{role}`"), help, self.problems);
        }
        Buffer {
            role,
            file: written.file.as_ref().and_then(|file| self.frozen_path(file)),
            dtype: self.one(written.dtype.as_ref()),
            shape: written.shape.as_ref().map(|shape| self.list(shape)),
        }
    }
}
