<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="{{ report.name }}" tests="{{ report.totals.all() }}" failures="{{ report.totals.failed }}" errors="{{ self.errors(report.totals.not_run) }}" time="{{ self::seconds(report.duration_ms) }}">
{%- for section in report.sections %}
{%- let totals = section.totals() %}
  <testsuite name="{{ section.title }}" tests="{{ totals.all() }}" failures="{{ totals.failed }}" errors="{{ self.errors(totals.not_run) }}" skipped="{{ totals.skipped + totals.not_run - self.errors(totals.not_run) }}" timestamp="{{ report.time.strftime("%Y-%m-%dT%H:%M:%S") }}">
    <properties>
      <property name="owner" value="{{ section.owner }}"/>
      <property name="endpoint" value="{{ section.endpoint.as_ref().unwrap_or(report.endpoint) }}"/>
    </properties>
{%- for group in section.groups %}
{%- for check in group.checks %}
    <testcase classname="{{ section.title }}" name="{{ group.name }}: {{ check.name }}" time="{{ self::seconds(check.duration_ms) }}">
{%- if check.status == Status::Failed %}
      <failure message="{{ check.detail }}">Owner: {{ section.owner }}. {{ check.detail }}</failure>
{%- else if check.status == Status::NotRun && !report.allow_not_run %}
      <error type="not_run" message="{{ check.detail }}"/>
{%- else if check.status != Status::Passed %}
      <skipped message="{{ check.detail }}"/>
{%- endif %}
{%- if !check.events.is_empty() %}
      <system-out>
{%- for event in check.events %}
#{{ event.number }} {{ event.kind }} {{ event.text }}
{%- endfor %}
      </system-out>
{%- endif %}
    </testcase>
{%- endfor %}
{%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>
