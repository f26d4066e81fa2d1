//! Summing rows by caller, target and verdict.
//!
//! The server groups by hashes of the names, which it works out once for each distinct name, and the names are asked for
//! apart. Grouping by the texts, or keeping them with each group, takes several times as long.

use std::collections::BTreeSet;

use foldhash::HashMap;
use futures_util::future::try_join3;

use super::{
    connection::each_row,
    read::{Conditions, Reader},
};
use crate::{
    Field, Filter, Result,
    id::time_of,
    query::Pattern,
    query::tally::{
        Caller, Group, Latest, LatestRequest, MAX_GROUPS, Particulars, Sum, Tally, Target, Verdict, Wanted,
    },
    record::Record,
    wire::Input,
};

const MICROS: &str = "toUnixTimestamp64Micro(time)";
const SUM: &str = "toUInt64(sum(count)), toUInt64(toUnixTimestamp64Micro(max(time)))";
const VERDICT: &[Field] = &[Field::Kind, Field::Decision, Field::Reason, Field::ConfigDigest];

/// All configurations but the one that is asked about count as one.
fn column(field: Field) -> String {
    match field {
        Field::ConfigDigest => "if(config_digest = {digest:String}, {digest:String}, '')".into(),
        _ => format!("`{}`", field.name()),
    }
}

fn columns(fields: &[Field], function: &str) -> String {
    fields.iter().map(|field| format!("{function}({})", column(*field))).collect::<Vec<_>>().join(", ")
}

/// Each field has its own factor, so that two names cannot change places unnoticed.
fn hash(fields: &[Field]) -> String {
    let part = |(field, factor): (&Field, u32)| match field {
        Field::ConfigDigest => "(config_digest = {digest:String})".into(),
        _ => format!("sipHash64({}) * {factor}", column(*field)),
    };
    format!("toUInt64({})", fields.iter().zip((1..).step_by(2)).map(part).collect::<Vec<_>>().join(" + "))
}

fn read_names<'a>(input: &mut Input<'a>, fields: &[Field]) -> Option<Record<'a>> {
    let mut record = Record::default();
    for field in fields {
        record[*field] = input.text()?;
    }
    Some(record)
}

fn read_sum(input: &mut Input<'_>) -> Option<Sum> {
    Some(Sum { count: input.u64()?, last_micros: input.u64()? })
}

impl Reader {
    pub async fn fill(&self, tally: &mut Tally) -> Result<()> {
        let Some(table) = self.table().await? else { return Ok(()) };
        let Tally { callers, targets, verdicts, groups, filter, digest } = tally;
        let (filter, digest) = (&*filter, &**digest);
        let [who, what, how] = [Caller::FIELDS, Target::FIELDS, VERDICT].map(hash);
        let select = format!("SELECT {who} AS who, {what} AS what, {how} AS how, {SUM} FROM {table}");
        let limit = MAX_GROUPS + 1;
        let query = Conditions::of(filter).query(self, &select, &format!("GROUP BY who, what, how LIMIT {limit}"));
        let mut hashed = Vec::new();
        each_row(query.param("digest", digest), |input| {
            hashed.push(([input.u64()?, input.u64()?, input.u64()?], read_sum(input)?));
            Some(true)
        })
        .await?;
        Tally::check_size(hashed.len())?;

        // The names are read second, so that they cover the groups even while rows are being stored.
        let (caller_of, target_of, verdict_of) = try_join3(
            self.names(&table, filter, digest, Caller::FIELDS, |row| callers.number(Caller::of(row))),
            self.names(&table, filter, digest, Target::FIELDS, |row| targets.number(Target::of(row))),
            self.names(&table, filter, digest, VERDICT, |row| verdicts.number(Verdict::of(row, digest))),
        )
        .await?;
        groups.reserve(hashed.len());
        for ([who, what, how], sum) in hashed {
            if let (Some(&caller), Some(&target), Some(&verdict)) =
                (caller_of.get(&who), target_of.get(&what), verdict_of.get(&how))
            {
                groups.entry(Group { caller, target, verdict }).or_default().add(sum);
            }
        }
        Ok(())
    }

    /// The `number` of each combination of `fields`, by its hash.
    async fn names(
        &self,
        table: &str,
        filter: &Filter,
        digest: &str,
        fields: &[Field],
        mut number: impl FnMut(&Record<'_>) -> u32,
    ) -> Result<HashMap<u64, u32>> {
        let select =
            format!("SELECT DISTINCT ON (hash) {} AS hash, {} FROM {table}", hash(fields), columns(fields, ""));
        let mut numbers = HashMap::default();
        each_row(Conditions::of(filter).query(self, &select, "").param("digest", digest), |input| {
            numbers.insert(input.u64()?, number(&read_names(input, fields)?));
            Some(true)
        })
        .await?;
        Ok(numbers)
    }

    pub async fn particulars(
        &self,
        tally: &Tally,
        wanted: &[Wanted],
        visit: &mut dyn FnMut(Particulars<'_>),
    ) -> Result<()> {
        let Some(table) = self.table().await? else { return Ok(()) };
        let fields = [Caller::FIELDS, Target::FIELDS, VERDICT, &[Field::Arguments]].concat();
        // A folded row has lost its digest, and its request's id with it.
        let flags = ["(args_digest = '' AND request_id != '')", "approval != ''"];
        let keys = format!("{}, {}", columns(&fields, ""), flags.join(", "));
        let targets = tally.targets.values().iter().zip(wanted).filter(|(_, wanted)| **wanted != Wanted::Nothing);
        let upstreams: BTreeSet<_> = targets.map(|(target, _)| &target.upstream).collect();
        let mut filter = tally.filter.clone();
        filter.texts.insert(Field::Upstream, upstreams.into_iter().cloned().map(Pattern).collect());
        let mut conditions = Conditions::of(&filter);
        conditions.all.push(format!("(arguments != '' OR {})", flags.join(" OR ")));
        let query = conditions.query(self, &format!("SELECT {keys}, {SUM} FROM {table}"), "GROUP BY ALL");
        each_row(query.param("digest", &tally.digest), |input| {
            let row = read_names(input, &fields)?;
            let (had_no_arguments, has_approval, sum) = (input.byte()? == 1, input.byte()? == 1, read_sum(input)?);
            let group = (|| {
                let caller = tally.callers.find(&Caller::of(&row))?;
                let target = tally.targets.find(&Target::of(&row))?;
                Some(Group { caller, target, verdict: tally.verdicts.find(&Verdict::of(&row, &tally.digest))? })
            })();
            if let Some(group) = group.filter(|group| tally.groups.contains_key(group)) {
                visit(Particulars::new(group, sum, row[Field::Arguments], had_no_arguments, has_approval));
            }
            Some(true)
        })
        .await
    }

    pub async fn latest(&self) -> Result<Latest> {
        let mut latest = Latest::default();
        let Some(table) = self.table().await? else { return Ok(latest) };
        let times = format!(
            "min({MICROS}), maxIf({MICROS}, kind = 'request'), maxIf({MICROS}, kind = 'request' AND decision = 'allow')"
        );
        let (names, hash) = (columns(Caller::FIELDS, "any"), hash(Caller::FIELDS));
        let sql = format!("SELECT {names}, {times} FROM {table} GROUP BY {hash}");
        each_row(self.connection.client.query_raw(&sql), |input| {
            let caller = Caller::of(&read_names(input, Caller::FIELDS)?);
            let (first, any, allowed) = (time_of(input.u64()?), input.u64()?, input.u64()?);
            latest.log_starts = Some(latest.log_starts.map_or(first, |known| known.min(first)));
            latest.requests.extend(LatestRequest::new(caller, any, allowed));
            Some(true)
        })
        .await?;
        Ok(latest)
    }
}
