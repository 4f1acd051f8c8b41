package config

import (
	"fmt"
	"strings"
	"testing"
)

// withVariable returns a service whose line 5 sets the variable V to expression.
func withVariable(expression string) files {
	return files{
		"serverless.yml": app("environment:", "  V: "+expression) + `custom:
  sizes: {dev: small, list: [a, b]}
  zero: 0
  nothing: ~
  elsewhere: ${file(./vars/dev.yml)}
  broken: ${env:CASE_UNSET}
  ping: ${self:custom.pong}
  pong: x${self:custom.ping}
  loop: {Fn::Join: '${self:custom.loop}'}
stages:
  default: {params: {a: default, b: default, c: default}}
  dev: {params: {a: stage, b: stage}}
`,
		"vars/dev.yml": "name: from-${sls:stage}\nbad: ${env:CASE_UNSET}\n",
		"vars/x.json":  `{"a": [{"b": "json"}]}`,
		"vars/x.txt":   "a: text",
		"vars/bad.yml": "a: 1\n\tb: 2\n",
		".env":         "CASE_EMPTY=\nCASE_ODD=$& ${self:service}",
	}
}

func TestVariables(t *testing.T) {
	for expression, want := range map[string]string{
		"${self:custom.sizes.${sls:stage}}":                  "small",
		"${self:custom.sizes.list.1}":                        "b",
		"${self:custom.elsewhere.name}":                      "from-dev",
		"${self:service}":                                    "demo",
		"${self:provider.stage, 'unwritten'}":                "unwritten",
		"${self:custom.zero, 1}":                             "0",
		"${self:custom.nothing, 1}":                          "1",
		"${env:CASE_EMPTY, 'x'}":                             "",
		"<${env:CASE_ODD}>":                                  "<$& ${self:service}>",
		"${ env:CASE_UNSET , opt:stage , 'a, b}' }":          "a, b}",
		"${env:CASE_UNSET, ${sls:stage}}":                    "dev",
		"${env:CASE_UNSET, ${opt:stage}, false}":             "false",
		"${env:CASE_UNSET, 'x-${opt:stage, 'y'}'}":           "x-y",
		"${sls:stage, self:custom.broken}":                   "dev",
		"${opt:region} ${aws:region} ${aws:partition}":       "us-gov-west-1 us-gov-west-1 aws-us-gov",
		"${aws:accountId}":                                   "000000000000",
		"${param:a} ${param:b} ${param:c}":                   "x=y stage default",
		"${file(./vars/${sls:stage}.yml):name}":              "from-dev",
		"${file('vars/x.json'):a.0.b}":                       "json",
		"${file(vars/x.txt)}":                                "a: text",
		"${file(none.yml):a, 'none'}":                        "none",
		"${strToBool(TRUE)} ${strToBool(0)}":                 "true false",
		"${ssm(eu-west-1, raw):/a, aws:cf:s.K, s3:b/k, 'x'}": "x",
		"${A:-${sls:stage}}":                                 "${A:-dev}",

		"${HOME} ${A.Arn} ${AWS::Region} ${!a:b} ${iot:Id} ${PROP('a')} ${A:0:7} {{resolve:ssm:a}} ${": "${HOME} ${A.Arn} ${AWS::Region} ${!a:b} ${iot:Id} ${PROP('a')} ${A:0:7} {{resolve:ssm:a}} ${",
	} {
		t.Run(expression, func(t *testing.T) {
			s := mustLoad(t, Options{Local: true, Region: "us-gov-west-1", Params: []string{"a=x=y"}}, withVariable(expression))
			equal(t, s.Sandboxes[0].Environment, []Pair{text("V", want)})
		})
	}
}

func TestVariableMistakes(t *testing.T) {
	const here = "serverless.yml:5: sandboxes.app.environment.V: "
	for expression, want := range map[string]string{
		"${env:CASE_UNSET}":         here + "${env:CASE_UNSET} has no value: set CASE_UNSET in the environment or in .env, or give it a fallback, as in ${env:CASE_UNSET, 'value'}",
		"${param:x}":                here + "${param:x} has no value: pass --param x=value, set stages.dev.params.x, or…",
		"${ssm:/a}":                 here + "${ssm:/a} has no value: this run does not read values from AWS; give it a fallback…",
		"${evn:A}":                  here + `unknown variable source "evn"; did you mean "env"?`,
		"${vault:A, 'x'}":           here + `unknown variable source "vault"; use "self", …`,
		"${sls:stgae}":              here + `${sls:stgae} is unknown; did you mean "stage"?`,
		"${opt:stage, dev}":         here + "the fallback dev needs quotes; write 'dev'",
		"${opt:stage,}":             here + "a variable has an empty fallback…",
		"${opt:stage":               here + `a variable is not closed; add the missing "}"`,
		"${opt:stage, 'x}":          here + "a quote inside a variable is not closed…",
		"${file(a.yml}":             here + "a variable's arguments are not closed…",
		"${file(a.js):b}":           here + "sandpit does not run a.js…",
		"${strToBool(yes)}":         here + `strToBool expected true, false, 1 or 0, found "yes"`,
		"a${self:custom.sizes}":     here + "${self:custom.sizes} is a mapping, which cannot be part of longer text",
		"${self:custom.broken, 1}":  "serverless.yml:11: sandboxes.app.environment.V: ${env:CASE_UNSET} has no value…",
		"${self:custom.ping}":       "serverless.yml:12: …: ${self:custom.pong} refers back to itself; break the cycle",
		"${self:custom.loop}":       "serverless.yml:14: …: ${self:custom.loop} contains itself; break the cycle",
		"${file(vars/dev.yml):bad}": "vars…dev.yml:2: sandboxes.app.environment.V: ${env:CASE_UNSET} has no value…",
		"a${file(vars/bad.yml):a}":  "vars…bad.yml:2: this line is indented with a tab…",

		strings.Repeat("${env:A", 101): here + "variables are nested more than 100 levels deep",
	} {
		t.Run(truncate(expression), func(t *testing.T) {
			wantProblems(t, mustFail(t, local, withVariable(expression)).Problems, want)
		})
	}
}

func TestStageCannotDependOnItself(t *testing.T) {
	wantProblems(t, mustFail(t, local, yml("provider:\n  stage: ${sls:stage}\n"+app())).Problems,
		"serverless.yml:2: provider.stage: ${sls:stage} cannot help to decide the stage…")
}

func TestOlderParams(t *testing.T) {
	s := mustLoad(t, local, yml("params: {dev: {a: 1}, default: {a: 2, b: 3}}\n"+app("description: ${param:a}${param:b}")))
	equal(t, s.Sandboxes[0].Description, "13")
}

func TestLocalRunsDoNotNeedAWS(t *testing.T) {
	content := yml(`service: demo
provider: {name: aws, environment: '${ssm:/env}', deploymentBucket: '${cf:a.B}'}
custom: {subnets: '${ssm:/subnets}'}
functions: {f: {handler: a.b, role: '${ssm:/role}'}}
resources: ${file(missing.yml)}
` + app("vpc: {subnetIds: '${self:custom.subnets}', securityGroupIds: [a]}") + `  other:
    artifact: s3://${ssm:/bucket}/a.zip
`)
	equal(t, len(mustLoad(t, Options{Local: true, Only: []string{"app"}}, content).Sandboxes), 2)

	aws := &fakeAWS{}
	mustLoad(t, Options{Local: true, Only: []string{"app"}, AWS: aws}, content)
	equal(t, aws.asked, []string(nil))
}

func TestVariableExpansionIsBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		levels     int
		step, want string
	}{
		"text":  {60, "${self:custom.v%[1]d}${self:custom.v%[1]d}", "grows beyond"},
		"lists": {60, "['${self:custom.v%[1]d}', '${self:custom.v%[1]d}']", "grows beyond"},
		"chain": {101, "${self:custom.v%d}", "more than 100 variables refer to one another"},
	} {
		t.Run(name, func(t *testing.T) {
			content := app("description: !Sub ${self:custom.v0}") + "custom:\n"
			for i := range tc.levels {
				content += fmt.Sprintf("  v%d: %s\n", i, fmt.Sprintf(tc.step, i+1))
			}
			content += fmt.Sprintf("  v%d: end\n", tc.levels)
			wantProblems(t, mustFail(t, local, yml(content)).Problems, "serverless.yml:…"+tc.want+"…")
		})
	}
}
