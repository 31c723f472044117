//! What two cohorts have in common and what they do not. No ratio is ever formed between them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use oneknob_format::cohort;
use oneknob_format::records::{
    ArtifactRole, Digest, Host, LINKS, OutsideFile, SELF, Schedule, Task, TaskId, Work,
};
use oneknob_format::sealed::Sealed;

use super::origins;
use super::table::difference;
use super::words::{self, joined, some_of};

/// The things of one kind in two cohorts, each described in a line.
#[derive(Default)]
pub struct Contrast {
    pub identical: Vec<String>,
    pub different: Vec<String>,
    /// What only the first cohort has, and what only the second has.
    pub only: [Vec<String>; 2],
}

impl Contrast {
    pub fn is_identical(&self) -> bool {
        self.different.is_empty() && self.only.iter().all(Vec::is_empty)
    }

    pub fn total(&self) -> usize {
        self.identical.len() + self.different.len() + self.only[0].len() + self.only[1].len()
    }

    /// Matches things by name. `how` says how two of them differ.
    fn by_name<T: PartialEq>(
        [first, mut second]: [BTreeMap<String, T>; 2],
        how: impl Fn(&T, &T) -> String,
    ) -> Contrast {
        let mut contrast = Contrast::default();
        for (name, one) in first {
            match second.remove(&name) {
                None => contrast.only[0].push(name),
                Some(other) if one == other => contrast.identical.push(name),
                Some(other) => contrast.different.push(format!("{name}: {}", how(&one, &other))),
            }
        }
        contrast.only[1] = second.into_keys().collect();
        contrast
    }

    fn of_texts(texts: [BTreeMap<String, String>; 2]) -> Contrast {
        Contrast::by_name(texts, |one, other| format!("{one} → {other}"))
    }
}

pub type Both<'a> = [&'a Sealed; 2];

/// What a manifest comes to, which `--set` and `--case` can change though its text is the same.
pub fn settings(both: Both) -> Contrast {
    Contrast::of_texts(both.map(|sealed| {
        let plan = &sealed.plan;
        let list = |items: &[String]| if items.is_empty() { "none".into() } else { joined(items) };
        let fields = [
            ("--set", list(&plan.overrides)),
            ("--case", list(&plan.case_filters)),
            (
                "deviations",
                list(&Vec::from_iter(sealed.run.deviations.iter().map(ToString::to_string))),
            ),
            ("boundary", plan.measure.boundary.clone()),
            ("qualification", sealed.results.qualification.to_string()),
            ("seed", plan.replay.seed.to_string()),
        ];
        let knobs = plan.knobs.iter().map(|(k, value)| (format!("knob {k}"), value.to_string()));
        let pairs = plan.pairs.iter().map(|pair| {
            (
                format!("{} against {}", pair.arm, pair.against),
                format!("({})", difference(sealed, pair)),
            )
        });
        let has_deviations = both.iter().any(|it| !it.run.deviations.is_empty());
        let fields = fields.into_iter().filter(|(name, _)| has_deviations || *name != "deviations");
        fields.map(|(name, text)| (name.to_owned(), text)).chain(knobs).chain(pairs).collect()
    }))
}

pub fn tools(both: Both) -> Contrast {
    // Which node ran what is the cluster's choice, so a tool is all that was found at its path.
    let is_any_packed = both.iter().any(|it| it.run.among_packed_tools);
    let tools = both.map(|sealed| {
        let mut tools: BTreeMap<String, BTreeMap<Digest, Option<&str>>> = BTreeMap::new();
        for tool in &sealed.provenance.tools {
            let name = tool.name.as_ref().unwrap_or(&tool.path);
            // A sandbox runs an altered copy of oneknob, whose version `machine` compares.
            if is_any_packed && sealed.plan.tools.get(name).is_some_and(|it| it.path == SELF) {
                continue;
            }
            let version = tool.version.as_deref().map(words::first_line);
            tools.entry(name.clone()).or_default().insert(tool.sha256, version);
        }
        tools
    });
    // A program with the same bytes may not tell its version everywhere.
    let versions = tools.iter().flat_map(|tools| tools.values().flatten());
    let versions = BTreeMap::from_iter(versions.filter_map(|(sha256, it)| Some((*sha256, (*it)?))));
    let tools = tools.map(|mut tools| {
        tools
            .values_mut()
            .flatten()
            .for_each(|(sha256, version)| *version = versions.get(sha256).copied());
        tools
    });
    Contrast::by_name(tools, |one, other| {
        let [one, other] = [one, other].map(|found| {
            joined(found.iter().map(|(sha256, version)| match version {
                Some(version) => format!("{} ({version})", sha256.short()),
                None => sha256.short(),
            }))
        });
        format!("{one} → {other}")
    })
}

/// The files outside, by package. Empty unless both cohorts record them.
pub fn outside(both: Both) -> Result<Contrast> {
    let Some((first, second)) = both[0].outside()?.zip(both[1].outside()?) else {
        return Ok(Contrast::default());
    };
    // A run lists only what it happened to read of a package, so only what both read is compared.
    let files = [&first, &second]
        .map(|it| BTreeMap::from_iter(it.files.iter().map(|file| (&file.path, file))));
    let is_changed = |file: &OutsideFile| {
        let [one, other] = files.each_ref().map(|files| files.get(&file.path));
        one.zip(other).is_some_and(|(a, b)| {
            !a.volatile && !b.volatile && (a.sha256, a.bytes) != (b.sha256, b.bytes)
        })
    };
    let mut owners = [&first, &second].map(|outside| {
        let mut owners: BTreeMap<String, (BTreeSet<_>, Vec<_>)> = BTreeMap::new();
        for file in outside.files.iter().filter(|file| file.data || !file.volatile) {
            let (versions, changed) =
                owners.entry(file.package.as_ref().unwrap_or(&file.path).clone()).or_default();
            versions.extend(file.version.clone());
            changed.extend(is_changed(file).then(|| (file.path.clone(), file.sha256, file.bytes)));
        }
        owners
    });
    // A sandbox has every package, and its copy of oneknob brings its own libraries.
    if both[1].run.among_packed_tools {
        let packages = BTreeSet::from_iter(first.files.iter().filter_map(|it| it.package.as_ref()));
        let [parent, rerun] = &mut owners;
        parent.retain(|owner, _| rerun.contains_key(owner) || !packages.contains(owner));
    }
    let mut contrast =
        Contrast::by_name(owners, |(versions, changed), (others, _)| match versions == others {
            true if versions.is_empty() => "other contents".to_owned(),
            true => format!("other contents in {}", some_of(changed.iter().map(|it| &it.0), 2)),
            false => format!("{} → {}", joined(versions), joined(others)),
        });
    let is_unhashed =
        |name: &mut String| files[1].get(&*name).is_some_and(|it| it.sha256.is_none());
    let unhashed = contrast.identical.extract_if(.., is_unhashed);
    contrast
        .different
        .extend(unhashed.map(|name| name + ": not compared, since it is private or huge"));
    Ok(contrast)
}

pub fn host(both: Both) -> Contrast {
    let knows_features = both.iter().all(|sealed| sealed.provenance.host.features.is_some());
    Contrast::of_texts(both.map(|sealed| {
        let provenance = &sealed.provenance;
        let Host {
            id,
            os,
            kernel,
            arch,
            cpu,
            features,
            cpus,
            memory_bytes,
            virtualized,
            governor,
            gpus,
        } = &provenance.host;
        let nodes: BTreeSet<String> =
            provenance.nodes.iter().map(|node| words::host(&node.host)).collect();
        let fields = [
            ("machine", id.short()),
            ("system", format!("{os} {kernel} on {arch}")),
            ("processor", format!("{cpus} × {cpu}")),
            ("memory", words::bytes(*memory_bytes)),
            ("virtualized", virtualized.to_string()),
            ("governor", governor.as_deref().unwrap_or("none").to_owned()),
            ("executor", provenance.executor.to_string()),
            ("oneknob", provenance.runner.version.clone()),
        ];
        let nodes = (!nodes.is_empty()).then(|| ("nodes", Vec::from_iter(nodes).join("; ")));
        let variables = provenance.environment.iter();
        let features = features.filter(|_| knows_features).map(|it| ("CPU features", it.short()));
        let fields = fields
            .into_iter()
            .chain(features)
            .chain(nodes)
            .map(|(name, text)| (name.to_owned(), text));
        let gpus = gpus.iter().zip(0..).flat_map(|(gpu, index)| {
            let facts = [
                ("", Some(format!("{} (card {})", gpu.name, gpu.id.short()))),
                (" driver", Some(gpu.driver.clone())),
                (" CUDA", gpu.cuda.clone()),
            ];
            facts
                .into_iter()
                .filter_map(move |(what, text)| Some((format!("GPU {index}{what}"), text?)))
        });
        let software = provenance.software.iter().flat_map(|(arm, software)| {
            software
                .iter()
                .map(move |(name, version)| (format!("{name} of {arm}"), version.clone()))
        });
        fields
            .chain(gpus)
            .chain(software)
            .chain(variables.map(|(name, value)| (format!("${name}"), value.clone())))
            .collect()
    }))
}

pub fn verdicts(both: Both) -> Contrast {
    let verdicts = both.map(|sealed| {
        let rows = sealed.results.comparisons.iter().map(|row| {
            let subject = words::subject(&row.case, row.benchmark.as_deref());
            let name = format!("{subject}, {} against {} ({})", row.arm, row.against, row.metric);
            (name, words::verdict(row).to_owned())
        });
        rows.collect::<BTreeMap<_, _>>()
    });
    let agreed = verdicts[0].clone();
    let mut contrast = Contrast::of_texts(verdicts);
    contrast.identical.iter_mut().for_each(|name| *name = format!("{name}: {}", agreed[name]));
    contrast
}

/// What the verify visits wrote, by case and arm.
pub fn outputs(both: Both) -> Result<Contrast> {
    let [first, second] = both.map(|sealed| {
        let mut outputs = BTreeMap::new();
        let seen = sealed.verify_visits(|visit| {
            let own = visit.outputs.iter().map(|(name, blob)| (name.to_owned(), *blob));
            outputs.insert(format!("{} on {}", visit.arm, visit.case), BTreeMap::from_iter(own));
        });
        outputs.retain(|_, outputs| !outputs.is_empty());
        seen.map(|()| outputs)
    });
    Ok(Contrast::by_name([first?, second?], |one, other| some_of(unequal(one, other).1, 4)))
}

/// The order of every round and the padding of every block, by case.
pub fn orders(both: Both) -> Result<Contrast> {
    let [first, second] = both.map(|sealed| {
        let cases = sealed.cohort.read::<Schedule>(cohort::SCHEDULE)?.cases.into_iter();
        anyhow::Ok(cases.map(|case| (case.case, (case.rounds, case.padding))).collect())
    });
    Ok(Contrast::by_name([first?, second?], |(one, _): &(Vec<_>, _), (other, _)| {
        match one.len() == other.len() {
            true => "other orders".to_owned(),
            false => format!("{} → {} rounds", one.len(), other.len()),
        }
    }))
}

/// The keys under which two maps agree, and the rest.
fn unequal<'a, K: Ord, V: PartialEq>(
    one: &'a BTreeMap<K, V>,
    other: &'a BTreeMap<K, V>,
) -> (Vec<&'a K>, Vec<&'a K>) {
    let keys: BTreeSet<&K> = one.keys().chain(other.keys()).collect();
    keys.into_iter().partition(|key| one.get(key) == other.get(key))
}

/// A source or step that finished, with what it left.
struct Made<'a> {
    task: &'a Task,
    tree: Digest,
    files: BTreeMap<String, Digest>,
    /// The arms that need it, unless all or none do.
    arms: BTreeSet<&'a str>,
    embeds_path: bool,
    /// Of a source, where it came from.
    origin: Option<String>,
}

impl Made<'_> {
    fn describe(&self) -> String {
        match self.arms.len() {
            0 => words::task(self.task),
            _ => format!("{} for {}", words::task(self.task), some_of(&self.arms, 3)),
        }
    }

    fn cases(&self) -> String {
        let cases = self.task.bindings.iter().filter(|(key, _)| key.starts_with("case."));
        joined(cases.map(|(_, value)| value.to_string()))
    }

    fn against(&self, other: &Made) -> String {
        let (mut same, mut changed) = unequal(&self.files, &other.files);
        // The records of links have hashes for names, which tell a reader nothing.
        [&mut same, &mut changed]
            .into_iter()
            .for_each(|it| it.sort_by_key(|it| it.starts_with(LINKS)));
        let mut parts = Vec::new();
        if let (Some(one), Some(other)) = (&self.origin, &other.origin) {
            parts.push(format!("{one} → {other}"));
        }
        parts.push(match changed.len() {
            0 => "only modes or empty directories differ".to_owned(),
            _ => format!("differs in {}", some_of(changed, 5)),
        });
        parts.extend((!same.is_empty()).then(|| format!("identical: {}", some_of(same, 5))));
        parts.extend(self.embeds_path.then(|| "it holds its cohort's path".to_owned()));
        parts.join("; ")
    }
}

fn made(sealed: &Sealed, role: ArtifactRole) -> Vec<Made<'_>> {
    let provenance = &sealed.provenance;
    let mut files: HashMap<String, BTreeMap<String, Digest>> = HashMap::new();
    let dropped = (role == ArtifactRole::Step).then(|| sealed.dropped_files());
    for (task, path, sha256) in dropped.into_iter().flatten() {
        files.entry(task.into()).or_default().insert(path, sha256);
    }
    for (path, artifact) in provenance.artifacts.iter().filter(|(_, is)| is.role == role) {
        let name = path.strip_prefix(&artifact.task).unwrap_or(path).trim_start_matches('/');
        files.entry(artifact.task.clone()).or_default().insert(name.to_owned(), artifact.sha256);
    }
    let receipts: HashMap<_, _> = sealed.receipts().map(|r| (&r.id, r)).collect();
    let origins: HashMap<_, _> = provenance.sources.iter().map(|s| (&s.task, s)).collect();
    let mut arms = arms_by_task(sealed);
    let tasks = sealed.plan.tasks.iter();
    let tasks =
        tasks.filter(|t| matches!(t.work, Work::Source(_)) == (role == ArtifactRole::Source));
    let made = tasks.filter_map(|task| {
        let (id, all) = (&task.id, sealed.plan.arms.len());
        let receipt = receipts.get(id)?;
        Some(Made {
            task,
            tree: receipt.sha256?,
            files: files.remove(id.as_str()).unwrap_or_default(),
            arms: arms.remove(id).filter(|arms| arms.len() < all).unwrap_or_default(),
            embeds_path: receipt.embeds_path,
            origin: origins.get(id).map(|source| words::source(source)),
        })
    });
    made.collect()
}

/// The arms that need each task, directly or through others.
fn arms_by_task(sealed: &Sealed) -> HashMap<&TaskId, BTreeSet<&str>> {
    let mut arms: HashMap<&TaskId, BTreeSet<&str>> = HashMap::new();
    for setup in sealed.plan.cases.iter().flat_map(|case| &case.setups) {
        for need in origins::needs(setup).chain(&setup.model) {
            arms.entry(need).or_default().insert(&setup.arm);
        }
    }
    for task in sealed.plan.tasks.iter().rev() {
        let Some(users) = arms.get(&task.id).cloned() else { continue };
        task.needs.iter().for_each(|need| arms.entry(need).or_default().extend(&users));
    }
    arms
}

/// Matches the sources or the steps of two cohorts, which need not share a manifest or a knob.
pub fn tasks(both: Both, role: ArtifactRole) -> Contrast {
    // From the surest sign that two tasks play the same part to the weakest.
    let keys: [fn(&Made) -> String; 5] = [
        |made| made.task.id.to_string(),
        |made| format!("{}\0{}\0{}", made.task.name, made.cases(), joined(&made.arms)),
        |made| format!("{}\0{}\0{}", made.task.name, made.cases(), made.tree),
        |made| format!("{}\0{}", made.task.name, made.tree),
        |made| if made.files.is_empty() { made.task.id.to_string() } else { made.tree.to_string() },
    ];
    let [first, second] = both.map(|sealed| made(sealed, role));
    let mut partners: Vec<Option<usize>> = vec![None; first.len()];
    let mut taken = HashSet::new();
    for key in keys {
        let mut free: HashMap<String, Vec<usize>> = HashMap::new();
        for (i, made) in second.iter().enumerate().rev().filter(|(i, _)| !taken.contains(i)) {
            free.entry(key(made)).or_default().push(i);
        }
        for (made, partner) in first.iter().zip(&mut partners).filter(|(_, p)| p.is_none()) {
            *partner = free.get_mut(&key(made)).and_then(Vec::pop);
            taken.extend(*partner);
        }
    }
    let mut contrast = Contrast::default();
    for (one, partner) in first.iter().zip(partners) {
        let Some(other) = partner.map(|i| &second[i]) else {
            contrast.only[0].push(one.describe());
            continue;
        };
        let name = match (one.describe(), other.describe()) {
            (one, other) if one == other => one,
            (one, other) => format!("{one} and {other}"),
        };
        match (one.tree == other.tree, one.files.is_empty()) {
            (true, true) => contrast.identical.push(name),
            (true, false) => {
                contrast.identical.push(format!("{name}: {}", some_of(one.files.keys(), 3)))
            }
            (false, _) => contrast.different.push(format!("{name}: {}", one.against(other))),
        }
    }
    let left = second.iter().enumerate().filter(|(i, _)| !taken.contains(i));
    contrast.only[1] = left.map(|(_, made)| made.describe()).collect();
    contrast
}
