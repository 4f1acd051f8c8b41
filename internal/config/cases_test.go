package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// readCases returns the content of each file in a directory of testdata, by name.
func readCases(tb testing.TB, dir string) map[string]string {
	tb.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", dir, "*.yml"))
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no cases in %s: %v", dir, err)
	}
	cases := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		cases[strings.TrimSuffix(filepath.Base(path), ".yml")] = string(content)
	}
	return cases
}

// The first line of each invalid case is a comment with the key at fault.
func TestInvalidCasesAreRefusedByKey(t *testing.T) {
	for name, content := range readCases(t, "invalid") {
		t.Run(name, func(t *testing.T) {
			for _, options := range []Options{{}, local} {
				key := strings.Fields(content)[1]
				wantProblems(t, mustFail(t, options, yml(content)).Problems, "serverless.yml:…: "+key+"…")
			}
		})
	}
}

func each[T any](s *Service, pick func(Sandbox) T) []T {
	var picked []T
	for _, sandbox := range s.Sandboxes {
		picked = append(picked, pick(sandbox))
	}
	return picked
}

func ids(values ...string) ValueList {
	var list ValueList
	for _, value := range values {
		list.Items = append(list.Items, Value{Text: value})
	}
	return list
}

func threshold(filter string, value float64, period int) Threshold {
	return Threshold{filter, value, period, 1, 1, "GreaterThanThreshold", "notBreaching"}
}

var validCases = map[string]func(*testing.T, *Service){
	"minimal": func(t *testing.T, s *Service) {
		equal(t, []string{s.Name, s.Stage, s.Region, s.Profile}, []string{"tiny", "dev", "us-east-1", ""})
		equal(t, s.Sandboxes, []Sandbox{{
			Name: "app", ImageName: "tiny-app-dev", LogicalID: "App", Description: "tiny app sandbox (sandpit)",
			Artifact: "./app", ArtifactDir: filepath.Join(s.Dir, "app"), Architecture: ARM64, MinimumMemory: 2048, Hooks: Hooks{Port: 9000},
			Observability: Observability{
				Logs:      Logs{true, 14, "/aws/lambda-microvms/tiny-app-dev"},
				Metrics:   Metrics{true, []Filter{{"errors", "AppErrors", Value{Text: defaultFilterPattern}}}},
				Dashboard: Dashboard{true},
			},
		}})
	},
	"complete": func(t *testing.T, s *Service) {
		equal(t, []string{s.Name, s.Stage, s.Region}, []string{"notebook", "prod", "us-west-2"})
		equal(t, s.Sandboxes, []Sandbox{{
			Name: "kernel", ImageName: "notebook-kernel-prod", LogicalID: "Kernel", Description: "Runs one notebook per user",
			Artifact: "./app", ArtifactDir: filepath.Join(s.Dir, "app"), Architecture: ARM64, MinimumMemory: 4096, AllCapabilities: true,
			Environment: []Pair{text("LOG_LEVEL", "info"), text("APP_PORT", "8080")},
			Hooks:       Hooks{Port: 9001, Ready: Hook{true, 90}, Validate: Hook{true, 0}, Run: Hook{true, 4}, Terminate: Hook{true, 0}},
			VPC:         &VPC{SubnetIDs: ids("subnet-0a1a1a1a", "subnet-0b2b2b2b"), SecurityGroupIDs: ids("sg-0c3c3c3c")},
			IAM: IAM{ExecutionRole: Role{Statements: []json.RawMessage{
				[]byte(`{"Effect":"Allow","Action":["s3:GetObject","s3:PutObject"],"Resource":"arn:aws:s3:::notebook-files/*"}`),
			}}},
			Observability: Observability{
				Logs: Logs{true, 30, "/aws/lambda-microvms/notebook-kernel-prod"},
				Metrics: Metrics{true, []Filter{
					{"errors", "KernelErrors", Value{Text: "ERROR"}}, {"oom", "KernelOom", Value{Text: `"out of memory"`}},
				}},
				Alarms:    &Alarms{intrinsic(`{"Ref":"PagerTopic"}`), []Threshold{threshold("errors", 5, 300), threshold("oom", 1, 60)}},
				Dashboard: Dashboard{true},
			},
			Tags: []Pair{text("team", "data")},
		}})
	},
	"alarms": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) Alarms { return *b.Observability.Alarms }), []Alarms{
			{&Value{Text: "arn:aws:sns:us-east-1:111122223333:on-call"}, []Threshold{threshold("errors", 5, 300)}},
			{intrinsic(`{"Fn::ImportValue":"shared-alert-topic"}`), []Threshold{
				threshold("errors", 0, 300), {"heartbeats", 1, 60, 5, 3, "LessThanThreshold", "breaching"},
			}},
		})
	},
	"external-roles": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) [2]*Value { return [2]*Value{b.IAM.BuildRole.Existing, b.IAM.ExecutionRole.Existing} }), [][2]*Value{
			{{Text: "arn:aws:iam::111122223333:role/image-builder"}, {Text: "arn:aws:iam::111122223333:role/teams/runner"}},
			{intrinsic(`{"Ref":"BuilderRoleArn"}`), intrinsic(`{"Fn::GetAtt":["RunnerRole","Arn"]}`)},
			{intrinsic(`{"Fn::ImportValue":"shared-builder-role"}`), intrinsic(`{"Fn::Sub":"arn:${AWS::Partition}:iam::${AWS::AccountId}:role/runner"}`)},
			{nil, intrinsic(`{"Fn::GetAtt":["RunnerRole","Arn"]}`)},
		})
	},
	"hooks": func(t *testing.T, s *Service) {
		on := Hook{Enabled: true}
		equal(t, each(s, func(b Sandbox) Hooks { return b.Hooks }), []Hooks{
			{Port: 9000, Ready: on},
			{Port: 9000, Validate: Hook{true, 20}},
			{Port: 9000, Ready: on, Run: on},
			{8080, Hook{true, 3600}, Hook{true, 1}, Hook{true, 60}, Hook{true, 2}, on, Hook{true, 3}},
			{Port: 9500},
		})
	},
	"logs-and-filters": func(t *testing.T, s *Service) {
		equal(t, s.Sandboxes[0].Observability.Logs, Logs{true, 365, "/acme/sandboxes/custom"})
		equal(t, each(s, func(b Sandbox) Metrics { return b.Observability.Metrics }), []Metrics{
			{true, []Filter{
				{"timeouts", "CustomTimeouts", Value{Text: `"timed out"`}},
				{"slowCalls", "CustomSlowCalls", Value{Text: "{ $.durationMs > 2000 }"}},
			}},
			{},
		})
	},
	"long-names": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) string { return b.ImageName }), []string{
			"a-service-with-quite-a-long-name-exactly-sixty-four-char-staging",
			"a-service-with-quite-a-long-name-exactly-sixty-five-char-97bde43",
			"a-service-with-quite-a-long-name-untrusted-code-interpre-bac5d02",
			"a-service-with-quite-a-long-name-untrusted-code-interpre-7c36044",
		})
	},
	"memory-tiers": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) int { return b.MinimumMemory }), []int{512, 1024, 2048, 4096, 8192})
	},
	"names": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) string { return b.LogicalID + " " + b.ImageName }), []string{
			"CodeDashrunner Name-Check-code-runner-pr-42", "BatchUnderscorejob Name-Check-batch_job-pr-42",
			"S3d Name-Check-3d-pr-42", "Py313 Name-Check-py313-pr-42", "CamelCase Name-Check-camelCase-pr-42",
		})
	},
	"observability-off": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) [3]bool {
			return [3]bool{b.Observability.Logs.Enabled, b.Observability.Metrics.Enabled, b.Observability.Dashboard.Enabled}
		}), [][3]bool{{true, false, false}, {}, {}, {true, true, false}})
	},
	"role-extensions": func(t *testing.T, s *Service) {
		equal(t, s.Sandboxes[0].IAM.ExecutionRole, Role{
			Statements: []json.RawMessage{
				[]byte(`{"Sid":"ReadJobs","Effect":"Allow","Action":["sqs:ReceiveMessage","sqs:DeleteMessage"],"Resource":{"Fn::GetAtt":["JobQueue","Arn"]}}`),
				[]byte(`{"Effect":"Deny","Action":"s3:*","Resource":"*","Condition":{"Bool":{"aws:SecureTransport":false}}}`),
			},
			ManagedPolicies:     ids("arn:aws:iam::aws:policy/AmazonSSMReadOnlyAccess"),
			PermissionsBoundary: &Value{Text: "arn:aws:iam::111122223333:policy/run-boundary"},
		})
	},
	"s3-artifact": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) string { return b.ArtifactDir }), []string{"", "", filepath.Join(s.Dir, "app")})
		equal(t, s.Sandboxes[0].Artifact, "s3://acme-builds/runner/v1.4.0.zip")
	},
	"tags-and-environment": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) []Pair { return b.Environment }),
			[][]Pair{{text("WORKERS", "4"), text("DEBUG", "false"), text("RATIO", "0.5"), text("EMPTY", "")}, nil})
		equal(t, each(s, func(b Sandbox) []Pair { return b.Tags }), [][]Pair{{text("owner", "platform"), text("cost-centre", "1234")}, nil})
		equal(t, s.Sandboxes[0].AllCapabilities, true)
	},
	"user-resources": func(t *testing.T, s *Service) {
		equal(t, string(s.Sandboxes[0].IAM.ExecutionRole.Statements[0]),
			`{"Effect":"Allow","Action":"secretsmanager:GetSecretValue","Resource":{"Ref":"ApiSecret"}}`)
	},
	"variables": func(t *testing.T, s *Service) {
		equal(t, []string{s.Stage, s.Region}, []string{"qa", "eu-west-1"})
		equal(t, each(s, func(b Sandbox) int { return b.MinimumMemory }), []int{4096, 512})
		equal(t, each(s, func(b Sandbox) []Pair { return b.Tags }), [][]Pair{{text("stage", "qa")}, {text("stage", "qa")}})
		first := s.Sandboxes[0]
		equal(t, first.Environment, []Pair{text("LEVEL", "debug"), text("LABEL", "templated-qa-4096"), text("SHELL_STYLE", "${HOME}/work")})
		equal(t, first.Observability.Logs.RetentionDays, 7)
		equal(t, first.Observability.Dashboard.Enabled, false)
		equal(t, string(first.IAM.ExecutionRole.Statements[0]), `{"Effect":"Allow","Action":"ssm:GetParameter",`+
			`"Resource":{"Fn::Sub":"arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/templated/*"}}`)
	},
	"vpc": func(t *testing.T, s *Service) {
		equal(t, each(s, func(b Sandbox) VPC { return *b.VPC }), []VPC{
			{ids("subnet-0a1a1a1a", "subnet-0b2b2b2b"), ids("sg-0c3c3c3c", "sg-0d4d4d4d"), false, nil},
			{ids("subnet-0e5e5e5e"), ids("sg-0f6f6f6f"), true, nil},
		})
	},
}

func TestValidCases(t *testing.T) {
	for name, content := range readCases(t, "valid") {
		t.Run(name, func(t *testing.T) {
			check, ok := validCases[name]
			if !ok {
				t.Fatal("this case has no entry in validCases")
			}
			check(t, mustLoad(t, Options{}, yml(content)))
			check(t, mustLoad(t, local, yml(content)))
		})
	}
}
