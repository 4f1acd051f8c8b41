package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestSandboxMistakes(t *testing.T) {
	var manyVariables []string
	for i := range 101 {
		manyVariables = append(manyVariables, fmt.Sprintf("V%d: x", i))
	}
	for _, tc := range []struct{ setting, want string }{
		{"memory: 512", `memory: unknown key; did you mean "minimumMemory"?`},
		{"env: {}", `env: unknown key; did you mean "environment"?`},
		{"Hooks: {}", `Hooks: unknown key; did you mean "hooks"?`},
		{"hooks: {raedy: true}", `hooks.raedy: unknown key; did you mean "ready"?`},
		{"hooks: {run: {retries: 2}}", `hooks.run.retries: unknown key; use "timeout"`},
		{"minimumMemory: 2GB", `minimumMemory: expected 512, 1024, 2048, 4096 or 8192 (MiB), found "2GB"`},
		{"minimumMemory: ${env:CASE_UNSET, 3}", `minimumMemory: expected …, found 3 (from ${env:CASE_UNSET, 3})`},
		{"hooks: [ready]", `hooks: expected a mapping with "port", …, found a list`},
		{"hooks: {ready: yes}", `hooks.ready: expected true, false or a mapping with "timeout", found "yes"`},
		{"hooks: {ready: {timeout: 3601}}", "hooks.ready.timeout: expected a whole number of seconds from 1 to 3600, found 3601"},
		{"hooks: {run: {timeout: 61}}", "hooks.run.timeout: expected a whole number of seconds from 1 to 60, found 61"},
		{"hooks: {run: {timeout: 1.5}}", "hooks.run.timeout: expected …, found 1.5"},
		{"hooks: {port: NaN}", `hooks.port: expected a port from 1 to 65535, found "NaN"`},
		{"hooks: {port: !Ref Port}", "hooks.port: expected …, found the CloudFormation function Ref"},
		{"environment: [A=b]", `environment: expected a mapping of "key: value" lines, found a list`},
		{"environment: {AWS_REGION: x}", "environment.AWS_REGION: this name is reserved…"},
		{"environment: {AWS_LAMBDA_MICROVM_ID: x}", "environment.AWS_LAMBDA_MICROVM_ID: this name is reserved…"},
		{"environment: {A B: x}", "environment.A B: a variable's name cannot…"},
		{"environment: {A: " + strings.Repeat("é", 4097) + "}", "environment.A: the value has 4097 characters, and the limit is 4096; move it to a file in the artifact"},
		{"environment: {" + strings.Repeat("A", 257) + ": x}", "environment.AAA…: the name has 257 characters…"},
		{"environment: {" + strings.Join(manyVariables, ", ") + "}", "environment: has 101 variables, and the limit is 100…"},
		{"vpc: {subnetIds: !Ref S, securityGroupIds: a}", "vpc.subnetIds: Ref cannot stand for the whole list…"},
		{"vpc: {subnetIds: [" + strings.Repeat("s,", 17) + "], securityGroupIds: a}", "vpc.subnetIds: lists 17 subnets, and the limit is 16…"},
		{"vpc: {subnetIds: 'arn:aws:ec2:us-east-1:111122223333:vpc/vpc-1', securityGroupIds: a}", "vpc.subnetIds: expected an id, or an ARN such as …:subnet/subnet-0abc, found…"},
		{"vpc: {subnetIds: [~], securityGroupIds: a}", "vpc.subnetIds.0: the item is empty…"},
		{"iam: {buildRole: builder}", `iam.buildRole: expected a role's ARN…, found "builder"`},
		{"iam: {buildRole: {statements: [x]}}", "iam.buildRole.statements.0: expected a policy statement…"},
		{"tags: {a: 'x,y'}", `tags.a: expected at most 256 letters…, found "x,y"`},
		{"observability: {logs: {enabled: false}, alarms: {}}", "observability.alarms: alarms need logs…"},
		{"observability: {alarms: {thresholds: {error: {}}}}", `observability.alarms.thresholds.error: metrics.filters has no filter of this name; did you mean "errors"?`},
		{"observability: {alarms: {thresholds: {errors: {datapointsToAlarm: 2}}}}", "…datapointsToAlarm: expected at most evaluationPeriods (1), found 2"},
		{"observability: {metrics: {filters: {a.b: x, ab: y}}}", "observability.metrics.filters.ab: its CloudFormation id AppAbMetricFilter is also that of …filters.a.b; rename one of the two"},
		{"observability: {metrics: {filters: {'a:b': x}}}", "observability.metrics.filters.a:b: a filter's name becomes a metric's…"},
		{"observability: {metrics: {filters: {slow: '{ $.ms > }'}}}", "observability.metrics.filters.slow: CloudWatch would refuse this filter pattern: at character 10, expected a number…"},
		{"observability: {metrics: {filters: {a: '%a%', b: '%b%', c: '%c%', d: '%d%', e: '%e%', f: '%f%'}}}", "observability.metrics.filters.f: CloudWatch allows a regular expression in only 5…"},
		{"observability: {alarms: {thresholds: {errors: {period: 45}}}}", "observability.alarms.thresholds.errors: period is 45; make it 10, 20, 30 or a multiple of 60 seconds"},
		{"observability: {alarms: {thresholds: {errors: {evaluationPeriods: 289}}}}", "…make evaluationPeriods at most 288"},
		{"architecture: amd64", `architecture: expected "arm64" or "x86_64", found "amd64"`},
		{"baseImageVersion: latest", `baseImageVersion: expected a version of the base image, such as 3, found "latest"`},
		{"execHelper: always", `execHelper: expected true or false, found "always"`},
		{"package: {patterns: ['[a']}", `package.patterns.0: "[a" is not a valid pattern…`},
		{"package: {individually: true}", `package.individually: unknown key; use "patterns"`},
	} {
		t.Run(truncate(tc.setting), func(t *testing.T) {
			wantProblems(t, mustFail(t, local, yml(app(tc.setting))).Problems, "serverless.yml:4: sandboxes.app."+tc.want)
		})
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	failure := mustFail(t, local, files{"lower/dockerfile": "", "serverless.yml": `servce: demo
sandboxes:
  a.b:
    artifact: ./nowhere
    memory: 512
    description: ${env:CASE_UNSET}
  ab:
    artifact: ./lower
    artifact: ./app
  c: ./app
  d:
  e: {artifact: 's3://bucket'}
`})
	wantProblems(t, failure.Problems,
		"serverless.yml:4: sandboxes.a.b.artifact: directory …nowhere does not exist…",
		`serverless.yml:5: sandboxes.a.b.memory: unknown key; did you mean "minimumMemory"?`,
		"serverless.yml:6: sandboxes.a.b.description: ${env:CASE_UNSET} has no value…",
		"serverless.yml:7: sandboxes.ab: its CloudFormation id AbImage is also that of sandboxes.a.b; rename one of the two",
		`serverless.yml:8: sandboxes.ab.artifact: … has no Dockerfile; rename "dockerfile" to "Dockerfile"…`,
		"serverless.yml:9: sandboxes.ab.artifact: duplicate key, first set on line 8…",
		`serverless.yml:10: sandboxes.c: expected a mapping of settings, such as "artifact: ./app", found "./app"`,
		"serverless.yml:11: sandboxes.d.artifact: missing…",
		`serverless.yml:12: sandboxes.e.artifact: expected … s3://bucket/key.zip, found "s3://bucket"`,
	)
	equal(t, failure.Problems[1].Column, 5)
	if want := "\nwarning: serverless.yml:1: servce: unknown key; did you mean \"service\"?"; !strings.HasSuffix(failure.Error(), want) {
		t.Errorf("the error does not end with %q:\n%v", want, failure)
	}
}

func TestCoercion(t *testing.T) {
	got := mustLoad(t, local, yml(app(
		"minimumMemory: '1024'",
		"osCapabilities: ALL",
		"description: ~",
		"hooks: {port: '09100', ready: 'false', validate: 1, run: {timeout: 5.0}, resume: 0, suspend: ~}",
		"environment: {A: 1.10, B: 007, C: no, D: 2012-10-17, E: 12345678901234567890123, F: null, G: !!str null}",
	))).Sandboxes[0]
	equal(t, got.MinimumMemory, 1024)
	equal(t, got.AllCapabilities, true)
	equal(t, got.Description, "demo app sandbox (sandpit)")
	equal(t, got.Hooks, Hooks{Port: 9100, Ready: Hook{true, 0}, Validate: Hook{true, 0}, Run: Hook{true, 5}})
	equal(t, got.Environment, []Pair{
		text("A", "1.10"), text("B", "007"), text("C", "no"), text("D", "2012-10-17"), text("E", "12345678901234567890123"), text("G", "null"),
	})
}

func TestIntrinsicsAreKept(t *testing.T) {
	got := mustLoad(t, local, yml("custom: {db: Main}\n"+app(
		"description: !Ref Text",
		"environment:",
		"  HOST: !GetAtt ${self:custom.db}.Endpoint.Address",
		"vpc: {subnetIds: !Split [',', !ImportValue subnets], securityGroupIds: [a, !Ref B]}",
		"iam: {operatorRole: !If [Prod, !Ref A, !Ref B]}",
	))).Sandboxes[0]
	equal(t, string(got.DescriptionIntrinsic), `{"Ref":"Text"}`)
	equal(t, got.Environment, []Pair{{"HOST", *intrinsic(`{"Fn::GetAtt":["Main","Endpoint.Address"]}`)}})
	equal(t, string(got.VPC.SubnetIDs.Intrinsic), `{"Fn::Split":[",",{"Fn::ImportValue":"subnets"}]}`)
	equal(t, got.VPC.SecurityGroupIDs.Items, []Value{{Text: "a"}, *intrinsic(`{"Ref":"B"}`)})
	equal(t, got.IAM.OperatorRole.Existing, intrinsic(`{"Fn::If":["Prod",{"Ref":"A"},{"Ref":"B"}]}`))
}

func TestProviderEnvironmentIsInheritedOnRequest(t *testing.T) {
	const provider = "provider: {environment: {A: secret, B: shared, C: shared}}\n"
	const own = "environment: {D: own, B: own}"

	service := mustLoad(t, local, yml(provider+app(own, "inheritEnvironment: true")))
	equal(t, service.Sandboxes[0].Environment, []Pair{text("A", "secret"), text("B", "own"), text("C", "shared"), text("D", "own")})
	equal(t, service.Sandboxes[0].Inheritance, Inheritance{Decided: true, Inherited: []string{"A", "C"}})
	wantProblems(t, service.Warnings)

	service = mustLoad(t, local, yml(provider+app(own)))
	equal(t, service.Sandboxes[0].Inheritance, Inheritance{Withheld: []string{"A", "C"}})
	equal(t, service.Sandboxes[0].Environment, []Pair{text("D", "own"), text("B", "own")})
	wantProblems(t, service.Warnings, `serverless.yml:3: sandboxes.app.inheritEnvironment: not set, so the sandbox does not get "A" or "C" from…`)

	service = mustLoad(t, local, yml(provider+app(own, "inheritEnvironment: false")))
	equal(t, service.Sandboxes[0].Inheritance, Inheritance{Decided: true, Withheld: []string{"A", "C"}})
	wantProblems(t, service.Warnings)
}

func TestValidationMode(t *testing.T) {
	soft := app("memory: 1", "hooks: {run: {timeout: 99}}")

	service := mustLoad(t, local, yml(soft+"configValidationMode: warn"))
	wantProblems(t, service.Warnings, "serverless.yml:4: …unknown key…", "serverless.yml:5: …found 99")
	equal(t, service.Sandboxes[0].Hooks.Run, Hook{Enabled: true})

	wantProblems(t, mustLoad(t, local, yml(soft+"configValidationMode: off")).Warnings)
	wantProblems(t, mustFail(t, local, yml(app()+"configValidationMode: error\ncustm: 1")).Problems,
		`serverless.yml:6: custm: unknown key; did you mean "custom"?`)

	cases := readCases(t, "invalid")
	for _, name := range []string{
		"alarms-without-metrics", "artifact-ecr", "artifact-missing", "memory-not-a-tier",
		"retention-not-allowed", "variable-cycle", "vpc-empty-security-groups", "vpc-no-subnets",
	} {
		wantProblems(t, mustFail(t, local, yml(cases[name]+"configValidationMode: off")).Problems, "…"+strings.Fields(cases[name])[1]+"…")
	}
}

func TestArtifactChecksCanBeNarrowed(t *testing.T) {
	content := yml(app() + "  other:\n    artifact: ./missing\n")
	wantProblems(t, mustFail(t, local, content).Problems, "serverless.yml:6: sandboxes.other.artifact: directory…")
	wantProblems(t, mustFail(t, Options{Local: true, Only: []string{"other"}}, content).Problems, "serverless.yml:6: …")
	equal(t, len(mustLoad(t, Options{Local: true, Only: []string{"app"}}, content).Sandboxes), 2)
	equal(t, len(mustLoad(t, Options{Local: true, SkipArtifactCheck: true}, content).Sandboxes), 2)
}

func TestExecHelper(t *testing.T) {
	schema := compileSchema(t)
	for setting, want := range map[string]bool{"execHelper: true": true, "execHelper: false": false, "setuid: true": false} {
		for _, options := range []Options{{}, local} {
			equal(t, mustLoad(t, options, yml(header+app(setting))).Sandboxes[0].ExecHelper, want)
		}
		testkit.Check(t, validateYAML(t, schema, app(setting)))
	}
}
