package config

import (
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

func TestDeploymentDefaults(t *testing.T) {
	s := mustLoad(t, Options{}, yml(header))
	equal(t, s.StackName, "demo-dev")
	equal(t, s.Deployment, Deployment{Bucket: Bucket{KeptDeployments: 5}, Prefix: "serverless", StackTags: []Tag{{"STAGE", "dev"}}})

	s = mustLoad(t, Options{}, files{
		"serverless.yml": "service: demo\nprovider: {name: aws, deploymentBucket: mine, cfnRole: 'arn:old', stackTags: {a: 007}}",
		".env":           legacyBucketVariable + "=true",
	})
	equal(t, s.Deployment, Deployment{
		Bucket: Bucket{Name: "mine", InStack: true, KeptDeployments: 5}, Prefix: "serverless", RoleARN: "arn:old",
		StackTags: []Tag{{"STAGE", "dev"}, {"a", "007"}},
	})
}

const everyDeploymentKey = `service: demo
provider:
  name: aws
  stackName: Other
  stackTags: {team: data, Stage: mine}
  enableLegacyDeploymentBucket: true
  deploymentBucket:
    name: mine
    maxPreviousDeploymentArtifacts: 0
    versioning: true
    serverSideEncryption: aws:kms
    sseKMSKeyId: id
    sseCustomerAlgorithim: AES256
    sseCustomerKey: key
    sseCustomerKeyMD5: sum
    tags: {a: b}
    blockPublicAccess: true
    skipPolicySetup: true
  deploymentPrefix: builds
  deploymentMethod: changesets
  iam: {deploymentRole: 'arn:new', role: {name: for-functions}}
  cfnRole: arn:old
  stackParameters: [{ParameterKey: A, ParameterValue: 1.10}, {ParameterKey: B, UsePreviousValue: true}]
  notificationArns: arn:topic
  stackPolicy: [{Effect: Allow, Action: 'Update:*'}]
  rollbackConfiguration: {MonitoringTimeInMinutes: 5, RollbackTriggers: [{Arn: 'arn:alarm', Type: 'AWS::CloudWatch::Alarm'}]}
  disableRollback: true
custom: {prune: {automatic: true, number: 0, includeArtifacts: true, includeLayers: true}}
`

func TestDeployment(t *testing.T) {
	s := mustLoad(t, Options{}, yml(everyDeploymentKey))
	wantProblems(t, s.Warnings)
	equal(t, s.StackName, "Other")
	equal(t, s.Prune, Prune{Automatic: true, IncludeArtifacts: true})
	equal(t, s.Deployment, Deployment{
		Bucket: Bucket{
			Name: "mine", InStack: true, Versioning: true, Encryption: Encryption{"aws:kms", "id", "AES256", "key", "sum"},
			Tags: []Pair{text("a", "b")}, BlockPublicAccess: true, SkipPolicy: true,
		},
		Prefix: "builds", ChangeSets: true, RoleARN: "arn:new",
		StackTags:        []Tag{{"team", "data"}, {"Stage", "mine"}},
		Parameters:       []StackParameter{{"A", "1.10", false}, {"B", "", true}},
		NotificationARNs: []string{"arn:topic"},
		StackPolicy:      []byte(`{"Statement":[{"Effect":"Allow","Action":"Update:*"}]}`),
		Rollback:         &Rollback{5, []RollbackTrigger{{"arn:alarm", "AWS::CloudWatch::Alarm"}}},
		DisableRollback:  true,
	})
}

func TestDeploymentMistakesAreNeverSoftened(t *testing.T) {
	for setting, want := range map[string]string{
		"stackName: my_stack":                  "stackName: expected a name of at most 128…",
		"deploymentBucket: !Ref Bucket":        "deploymentBucket: expected a bucket's name…found the CloudFormation function Ref",
		"deploymentBucket: {name: Mine}":       "deploymentBucket.name: expected a bucket's name…",
		"deploymentPrefix: ''":                 "deploymentPrefix: expected…",
		"deploymentMethod: fast":               `deploymentMethod: expected "direct" or "changesets", found "fast"`,
		"stackTags: {a: !Ref B}":               "stackTags.a: a stack's tags are not part of its template…",
		"stackParameters: [{ParameterKey: A}]": "stackParameters.0.ParameterValue: missing…",
		"iam: {deploymentRole: deployer}":      "iam.deploymentRole: expected a role's ARN…",
	} {
		failure := mustFail(t, Options{}, yml("service: demo\nconfigValidationMode: off\nprovider:\n  name: aws\n  "+setting))
		wantProblems(t, failure.Problems, "serverless.yml:5: provider."+want)
	}
}

func TestPruneNeedsANumber(t *testing.T) {
	s := mustLoad(t, Options{}, yml(header+"custom: {prune: {automatic: true}}"))
	equal(t, s.Prune, Prune{})
	wantProblems(t, s.Warnings, `serverless.yml:3: custom.prune.automatic: has no effect without "number"…`)
}

func TestResourcesAreMergedAndKeptAsWritten(t *testing.T) {
	s := mustLoad(t, Options{}, files{"more.yml": "Resources: {Z: {B: [~, 2.50], A: !Sub '${self:service} <${A}>'}}\nextensions: {A: {DependsOn: Z}}",
		"serverless.yml": header + `resources:
  - Resources: {Z: {Version: 2012-10-17, Account: 012345678901, B: [a, b, c]}}
  - ${file(more.yml)}
  - Resources:
  - ${file(none.yml), null}
`})
	equal(t, string(jsontree.JSON(s.Resources)),
		`{"Resources":{"Z":{"Version":"2012-10-17","Account":"012345678901","B":[null,2.50,"c"],"A":{"Fn::Sub":"demo <${A}>"}}}}`)
	equal(t, string(jsontree.JSON(s.Extensions)), `{"A":{"DependsOn":"Z"}}`)
}

func TestResourcesMistakes(t *testing.T) {
	for resources, want := range map[string]string{
		"{Queue: {Type: x}}":                   "resources.Queue: unknown key…",
		"[{resources: {}}]":                    `resources.0.resources: unknown key; did you mean "Resources"?`,
		"{Outputs: [a]}":                       "resources.Outputs: expected a mapping…",
		"{extensions: {A: {Type: x}}}":         "resources.extensions.A.Type: unknown key…",
		"{extensions: {A: {DependsOn: [{}]}}}": "resources.extensions.A.DependsOn.0: expected text…",
		"{Description: '${env:CASE_UNSET}'}":   "resources.Description: ${env:CASE_UNSET} has no value…",
	} {
		wantProblems(t, mustFail(t, Options{}, yml(header+"resources: "+resources)).Problems, "serverless.yml:3: "+want)
	}
}

func TestArtifactRules(t *testing.T) {
	s := mustLoad(t, local, yml("useDotenv: true\npackage: {path: out, patterns: '!a'}\n"+app("package: {patterns: [b]}")))
	equal(t, s.ArtifactRules(&s.Sandboxes[0]), artifact.Rules{
		Sandbox: "app", Dir: filepath.Join(s.Dir, "app"), ServiceDir: s.Dir, ConfigFile: s.File, OmitDotenv: true,
		ServicePatterns: []string{"!a"}, Patterns: []string{"b"}, HasPackage: true, Omit: []string{filepath.Join(s.Dir, "out")},
	})
}
