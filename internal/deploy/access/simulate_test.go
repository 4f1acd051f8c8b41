package access

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/testkit"
)

// gapsOf simulates someone who is allowed nothing, with a simulator that takes only one action at a time.
func gapsOf(t *testing.T, yaml string) []Gap {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("ActionNames.member.2") != "" {
			http.Error(w, "<ErrorResponse><Error><Code>InvalidInput</Code></Error></ErrorResponse>", http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `<R><SimulatePrincipalPolicyResult><EvaluationResults><member><EvalActionName>%s</EvalActionName>
			<EvalDecision>implicitDeny</EvalDecision></member></EvaluationResults></SimulatePrincipalPolicyResult></R>`, r.FormValue("ActionNames.member.1"))
	}))
	defer server.Close()
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"serverless.yml": "service: shop\n" + yaml})
	stage := Stage{Service: testkit.Must(config.Load(config.Options{Dir: dir, Region: "cn-north-1"}))(t), Account: "1", Bucket: bucket.Choice{Name: "ours"}}
	api := iam.NewFromConfig(aws.Config{Region: "cn-north-1", BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}})
	return testkit.Must(Simulate(t.Context(), api, stage, "ann", func(Need) bool { return true }))(t)
}

func TestNeedsFollowTheConfiguration(t *testing.T) {
	plain := gapsOf(t, "provider: {name: aws}\nsandboxes: {app: {image: a}}")
	full := gapsOf(t, `provider: {name: aws, stackName: `+strings.Repeat("s", 40)+`, deploymentMethod: changesets, deploymentBucket: {name: ours, sseKMSKeyId: k}}
sandboxes:
  app:
    image: a
    baseImageVersion: 1
    vpc: {subnetIds: a, securityGroupIds: b}
    iam: {executionRole: "arn:aws-cn:iam::123456789012:role/given"}
    observability: {alarms: {notify: "arn:aws-cn:sns:cn-north-1:123456789012:t"}}`)
	// Each is described as its resources, with a ! after one that stops a deploy and a ? after one that only may.
	describe := func(gaps []Gap, action string) string {
		var resources []string
		for _, gap := range gaps {
			if gap.Action == action {
				mark := map[[2]bool]string{{true, true}: "!", {true, false}: "?"}[[2]bool{gap.StopsDeploy, gap.Certain}]
				resources = append(resources, strings.TrimPrefix(gap.Resource, "arn:aws-cn:")+mark)
			}
		}
		return strings.Join(slices.Compact(resources), " ")
	}
	stack, cutRole := "cloudformation:cn-north-1:1:stack/"+strings.Repeat("s", 40)+"/*", "iam::1:role/"+strings.Repeat("s", 25)+"*!"
	for action, want := range map[string][2]string{
		"cloudformation:CreateStack":             {"cloudformation:cn-north-1:1:stack/shop-dev/*!", stack},
		"cloudformation:ExecuteChangeSet":        {"", stack + "!"},
		"s3:PutObject":                           {"s3:::ours/serverless/shop/dev/*!", "s3:::ours/serverless/shop/dev/*?"},
		"ssm:GetParameter":                       {"", ""},
		"kms:GenerateDataKey":                    {"", "kms:cn-north-1:1:key/k?"},
		"lambda:ListManagedMicrovmImageVersions": {"*", ""},
		"lambda:TagResource":                     {"* lambda:cn-north-1:1:microvm-image:shop-app-dev!", "* lambda:cn-north-1:1:microvm-image:shop-app-dev! lambda:cn-north-1:1:network-connector:*!"},
		"lambda:CreateNetworkConnector":          {"", "lambda:cn-north-1:1:network-connector:*!"},
		"cloudwatch:PutMetricAlarm":              {"", "cloudwatch:cn-north-1:1:alarm:shop-app-dev-*!"},
		"iam:PassRole":                           {"iam::1:role/shop-dev-AppExecutionRole-* iam::1:role/shop-dev-AppImageBuildRole-*!", "iam::123456789012:role/given " + cutRole},
	} {
		if got := [2]string{describe(plain, action), describe(full, action)}; got != want {
			t.Errorf("%s: got %q, want %q", action, got, want)
		}
	}
}

// Otherwise the policy that is offered without a configuration would not work.
func TestAnyServiceCoversARealOnesRoles(t *testing.T) {
	pattern := executionRoles(Stage{Service: AnyService("us-east-1"), Account: "1"})[0]
	if !testkit.Must(path.Match(pattern, "arn:aws:iam::1:role/shop-dev-AppExecutionRole-Ab12Cd34Ef56"))(t) {
		t.Errorf("%s does not match", pattern)
	}
}

func TestThePolicyForAnAliasAllowsOnlyItsKey(t *testing.T) {
	const onlyOurs = `,"Condition":{"ForAnyValue:StringEquals":{"kms:ResourceAliases":"alias/ours"}}`
	for key, want := range map[string]string{
		"k":                                      `1:key/k"`,
		"alias/ours":                             `1:key/*"` + onlyOurs,
		"arn:aws-cn:kms:cn-north-1:2:alias/ours": `2:key/*"` + onlyOurs,
	} {
		gaps := gapsOf(t, "provider: {name: aws, deploymentBucket: {name: ours, sseKMSKeyId: '"+key+"'}}\nsandboxes: {app: {image: a}}")
		testkit.Contains(t, string(testkit.Must(json.Marshal(PolicyFor(gaps)))(t)),
			`["kms:GenerateDataKey","kms:Decrypt"],"Resource":"arn:aws-cn:kms:cn-north-1:`+want+"}")
	}
}
