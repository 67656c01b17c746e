<?xml version="1.0" encoding="utf-8"?>
{% set counts %}tests="{{ levels.total() }}" failures="{{ levels["failure"] }}" errors="{{ levels["error"] }}" skipped="{{ levels["open"] + levels["past"] }}"{% endset %}
<testsuites name="csoai-min" {{ counts }}>
<testsuite name="csoai-min" {{ counts }} timestamp="{{ report.made|utc|trim("Z") }}">
{% for case in cases %}
<testcase classname="{{ case.group }}" name="{{ case.name }}">
{% if case.element %}
<{{ case.element }} type="{{ case.word }}" message="{{ case.message }}">{{ case.text }}</{{ case.element }}>
{% else %}
<system-out>{{ case.text }}</system-out>
{% endif %}
</testcase>
{% endfor %}
</testsuite>
</testsuites>
