//go:build unix

package deploy

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/sandpit/sandpit/internal/cli/doctor"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	ann          = "arn:aws:iam::123456789012:user/ann"
	allowed      = "<EvalDecision>allowed</EvalDecision>"
	notAllowed   = "<EvalDecision>implicitDeny</EvalDecision>"
	listBases    = "GET " + microVMsPrefix + "/managed-microvm-images/arn:aws:lambda:%s:aws:microvm-image:al2023-1/versions"
	stackPattern = "arn:aws:cloudformation:us-east-1:123456789012:stack/shop-dev/*"
)

func (a *account) signInAs(caller string) {
	a.intercept("GetCallerIdentity", func(w http.ResponseWriter, form url.Values) bool {
		return reply(w, form, "<Account>123456789012</Account><Arn>"+caller+"</Arn>")
	})
}

// simulate stands in for IAM's simulator, which moto lacks. decide returns the XML of one result.
func (a *account) simulate(decide func(principal, action, resource string) string) {
	a.intercept("SimulatePrincipalPolicy", func(w http.ResponseWriter, form url.Values) bool {
		var results string
		for n := 1; form.Has(fmt.Sprint("ActionNames.member.", n)); n++ {
			action := form.Get(fmt.Sprint("ActionNames.member.", n))
			results += "<member><EvalActionName>" + action + "</EvalActionName>" +
				decide(form.Get("PolicySourceArn"), action, form.Get("ResourceArns.member.1")) + "</member>"
		}
		return reply(w, form, "<EvaluationResults>"+results+"</EvaluationResults>")
	})
}

// allowExcept has ann allowed all but the actions, which get the given results.
func (a *account) allowExcept(results map[string]string) {
	a.signInAs(ann)
	a.simulate(func(_, action, _ string) string {
		if result, ok := results[action]; ok {
			return result
		}
		return allowed
	})
}

// diagnose runs doctor, and checks that it only read, and that each check that is not ok has the wanted status.
func (p *project) diagnose(flags string, want map[string]doctor.Status) (report doctor.AWSReport, text string) {
	p.t.Helper()
	fails := false
	for _, status := range want {
		fails = fails || status == doctor.Problem
	}
	p.aws.takeCalls("")
	testkit.Check(p.t, json.Unmarshal([]byte(p.run("doctor --aws --json "+flags, !fails).stdout), &report))
	equal(p.t, "writes", p.aws.takeCalls(writes), nil)
	for _, action := range p.aws.lastActions {
		if !regexp.MustCompile(`:(Get|List|Describe|Simulate)`).MatchString(action) {
			p.t.Errorf("doctor called %s", action)
		}
	}
	got := map[string]doctor.Status{}
	for _, check := range report.Checks {
		text += check.Detail + "\n" + check.Fix + "\n"
		if check.Status != doctor.OK {
			got[check.Name] = check.Status
		}
		if check.Status != doctor.OK && check.Status != doctor.Skipped && check.Fix == "" {
			p.t.Errorf("%s has no fix", check.Name)
		}
	}
	equal(p.t, "the checks that are not ok, in\n"+text, got, want)
	return report, text
}

type statuses = map[string]doctor.Status

func doctorPermissions(p *project) {
	p.aws.allowExcept(nil)
	_, text := p.diagnose("", statuses{})
	testkit.Contains(p.t, text, ann, "the newest version of al2023-1 is 10", "shop-dev would be created")

	// What only other commands or a later deploy need stops nothing.
	p.aws.allowExcept(map[string]string{"lambda:CreateMicrovmShellAuthToken": notAllowed, "cloudformation:UpdateStack": notAllowed})
	_, text = p.diagnose("", statuses{"permissions": doctor.Warning})
	testkit.Contains(p.t, text, "lambda:CreateMicrovmShellAuthToken\n    on "+imageARN, "(shell, exec, cp, run -- CMD, mcp)")
	p.succeeds("deploy")
	testkit.Contains(p.t, p.fails("doctor --aws").says("a deploy could not work").stdout,
		"problem  permissions", "cloudformation:UpdateStack", "on "+stackPattern, "for updating the stack (deploy)", "no policy allows it")

	for result, reason := range map[string]string{
		"<EvalDecision>explicitDeny</EvalDecision>": "a policy denies it",
		notAllowed + "<PermissionsBoundaryDecisionDetail><AllowedByPermissionsBoundary>false</AllowedByPermissionsBoundary></PermissionsBoundaryDecisionDetail>": "the permissions boundary",
	} {
		p.aws.allowExcept(map[string]string{"iam:CreateRole": result})
		_, text = p.diagnose("", statuses{"CloudFormation": doctor.Problem})
		testkit.Contains(p.t, text, reason, "role/shop-dev-AppImageBuildRole-*")
	}
	p.aws.allowExcept(map[string]string{"s3:PutObject": notAllowed + "<ResourceSpecificResults><member><MissingContextValues>" +
		"<member>aws:SourceIp</member></MissingContextValues></member></ResourceSpecificResults>"})
	_, text = p.diagnose("", statuses{"permissions": doctor.Unknown})
	testkit.Contains(p.t, text, "it depends on aws:SourceIp", "on arn:aws:s3:::"+p.aws.buckets()[0]+"/serverless/shop/dev/*")
}

// A refusal by the simulator is no problem if something that it cannot see may allow the call.
func doctorDoubts(p *project) {
	p.aws.allowExcept(map[string]string{
		"iam:CreateRole": notAllowed + "<OrganizationsDecisionDetail><AllowedByOrganizations>false</AllowedByOrganizations></OrganizationsDecisionDetail>",
	})
	_, text := p.diagnose("", statuses{"CloudFormation": doctor.Unknown})
	testkit.Contains(p.t, text, "a service control policy may forbid it")

	p.aws.allowExcept(map[string]string{"s3:PutObject": notAllowed})
	p.diagnose("", statuses{"permissions": doctor.Problem})
	must(p.aws.objects.CreateBucket(p.t.Context(), &s3.CreateBucketInput{Bucket: aws.String("ours")}))
	p.configure("deploymentBucket: ours", "")
	_, text = p.diagnose("", statuses{"permissions": doctor.Unknown})
	testkit.Contains(p.t, text, "the bucket's own may")

	testkit.Check(p.t, os.Remove(filepath.Join(p.Dir, "serverless.yml")))
	p.aws.allowExcept(map[string]string{"cloudformation:CreateStack": notAllowed, "lambda:CreateMicrovmImage": notAllowed})
	p.diagnose("", statuses{"configuration": doctor.Skipped, "stack": doctor.Skipped, "permissions": doctor.Unknown, "CloudFormation": doctor.Problem})
}

func doctorOldTrust(p *project) {
	p.succeeds("deploy")
	p.aws.allowExcept(map[string]string{"iam:UpdateAssumeRolePolicy": notAllowed})
	p.diagnose("", statuses{"CloudFormation": doctor.Warning})

	old := strings.ReplaceAll(p.aws.template(), "sts:TagSession", "sts:AssumeRole")
	p.aws.intercept("GetTemplate", func(w http.ResponseWriter, form url.Values) bool {
		return reply(w, form, "<TemplateBody>"+html.EscapeString(old)+"</TemplateBody>")
	})
	p.diagnose("", statuses{"CloudFormation": doctor.Problem})
}

func doctorLostBucket(p *project) {
	p.aws.allowExcept(map[string]string{"ssm:PutParameter": notAllowed})
	p.diagnose("", statuses{"permissions": doctor.Problem})
	must(ssm.NewFromConfig(p.aws.settings).PutParameter(p.t.Context(), &ssm.PutParameterInput{
		Name: aws.String(bucket.SharedParameter), Type: "String", Value: aws.String(`{"bucketName": "gone"}`),
	}))
	_, text := p.diagnose("", statuses{})
	testkit.Contains(p.t, text, "gone would be created")
}

func keyAlone(p *project) {
	p.configure("deploymentBucket: {sseKMSKeyId: '1234'}", "")
	p.succeeds("deploy")
	zip := must(p.aws.objects.HeadObject(p.t.Context(), &s3.HeadObjectInput{Bucket: &p.aws.buckets()[0], Key: &p.aws.keys(".zip")[0]}))
	equal(p.t, "encryption", string(zip.ServerSideEncryption)+" "+aws.ToString(zip.SSEKMSKeyId), "aws:kms 1234")
}

// The policy that doctor offers to someone with no rights satisfies it for that stage alone, and covers a real deploy and removal.
func doctorPolicy(p *project) {
	p.aws.signInAs(ann)
	p.aws.simulate(func(_, _, _ string) string { return notAllowed })
	report, _ := p.diagnose("", statuses{"permissions": doctor.Problem, "CloudFormation": doctor.Problem})
	var granted []string
	for _, statement := range report.Policy.Statement {
		granted = append(granted, statement.Action...)
	}
	p.aws.simulate(func(_, action, resource string) string {
		for _, statement := range report.Policy.Statement {
			pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(statement.Resource), `\*`, ".*") + "$"
			if slices.Contains(statement.Action, action) && regexp.MustCompile(pattern).MatchString(resource) {
				return allowed
			}
		}
		return notAllowed
	})
	p.diagnose("", statuses{})
	p.diagnose("--stage prod", statuses{"permissions": doctor.Problem, "CloudFormation": doctor.Problem})
	for _, command := range []string{"deploy", "deploy --force", "remove"} {
		p.succeeds(command)
		if !slices.Contains(p.aws.lastActions, "cloudformation:DescribeStacks") {
			p.t.Errorf("the calls of %s were not recorded: %q", command, p.aws.lastActions)
		}
		equal(p.t, "calls outside the policy", slices.DeleteFunc(p.aws.lastActions, func(action string) bool { return slices.Contains(granted, action) }), []string{})
	}
}

func doctorCallers(p *project) {
	unchecked := statuses{"permissions": doctor.Unknown, "CloudFormation": doctor.Unknown}
	p.aws.allowExcept(nil)
	for caller, reason := range map[string]string{
		"arn:aws:iam::123456789012:root":               "cannot simulate the root user",
		"arn:aws:sts::123456789012:federated-user/ann": "cannot simulate a federated user",
	} {
		p.aws.signInAs(caller)
		_, text := p.diagnose("", unchecked)
		testkit.Contains(p.t, text, "could not check: IAM "+reason)
	}

	// A session's ARN lacks its role's path. With a deployment role, only that needs the rights to the stack's resources.
	const stackRole = "arn:aws:iam::123456789012:role/stacks"
	role := *must(iam.NewFromConfig(p.aws.settings).CreateRole(p.t.Context(), &iam.CreateRoleInput{
		RoleName: aws.String("ci"), Path: aws.String("/team/"), AssumeRolePolicyDocument: aws.String("{}"),
	})).Role.Arn
	p.aws.signInAs("arn:aws:sts::123456789012:assumed-role/ci/run-7")
	p.configure("iam: {deploymentRole: '"+stackRole+"'}", "")
	p.aws.simulate(func(principal, action, resource string) string {
		if resource == stackRole || action == "iam:CreateRole" || principal != role && principal != stackRole {
			return notAllowed
		}
		return allowed
	})
	report, _ := p.diagnose("", statuses{"permissions": doctor.Problem, "CloudFormation": doctor.Problem})
	var missing []string
	for _, gap := range report.Missing {
		missing = append(missing, gap.Principal+" "+gap.Action)
	}
	equal(p.t, "missing", slices.Compact(missing), []string{role + " iam:PassRole", stackRole + " iam:CreateRole"})
	equal(p.t, "statements of the two policies", []int{len(report.Policy.Statement), len(report.RolePolicy.Statement)}, []int{1, 2})

	p.aws.intercept("SimulatePrincipalPolicy", func(w http.ResponseWriter, _ url.Values) bool {
		return refuse(w, http.StatusForbidden, "AccessDenied", "no")
	})
	report, text := p.diagnose("", unchecked)
	equal(p.t, "status", report.Status, doctor.Unknown)
	testkit.Contains(p.t, text, "could not check", "needs permission for iam:SimulatePrincipalPolicy")
	p.succeeds("doctor --aws").says("not everything could be checked")

	p.aws.intercept("GetCallerIdentity", func(w http.ResponseWriter, _ url.Values) bool {
		return refuse(w, http.StatusForbidden, "ExpiredToken", "old")
	})
	testkit.Contains(p.t, p.fails("doctor --aws").stdout, "problem  credentials", "have expired", "skipped  permissions")
}

func doctorAccount(p *project) {
	p.aws.allowExcept(nil)
	p.configure("", "    baseImageVersion: 7\n"+withQueue)
	_, text := p.diagnose("", statuses{"base image": doctor.Problem, "CloudFormation": doctor.Unknown})
	testkit.Contains(p.t, text, "has no version 7", "baseImageVersion to 10", "could not check: what `functions` and `resources` need")

	p.configure("deploymentBucket: ours", "    baseImageVersion: 9")
	_, text = p.diagnose("", statuses{"bucket": doctor.Problem})
	testkit.Contains(p.t, text, "ours does not exist")
	must(p.aws.objects.CreateBucket(p.t.Context(), &s3.CreateBucketInput{Bucket: aws.String("ours")}))
	p.diagnose("", statuses{})
	must(p.aws.objects.PutBucketEncryption(p.t.Context(), &s3.PutBucketEncryptionInput{
		Bucket: aws.String("ours"), ServerSideEncryptionConfiguration: &s3types.ServerSideEncryptionConfiguration{Rules: []s3types.ServerSideEncryptionRule{{
			ApplyServerSideEncryptionByDefault: &s3types.ServerSideEncryptionByDefault{SSEAlgorithm: "aws:kms", KMSMasterKeyID: aws.String("1234")},
		}}},
	}))
	_, text = p.diagnose("", statuses{"bucket": doctor.Problem})
	testkit.Contains(p.t, text, "encrypts with the key 1234", "sseKMSKeyId")
	p.configure("deploymentBucket: {name: ours, serverSideEncryption: AES256, sseKMSKeyId: '1234'}", "")
	p.diagnose("", statuses{"bucket": doctor.Problem})
	p.configure("deploymentBucket: {name: ours, sseKMSKeyId: '1234'}", "")
	p.diagnose("", statuses{})

	p.succeeds("deploy")
	p.aws.pretend("UPDATE_ROLLBACK_FAILED")
	p.diagnose("", statuses{"stack": doctor.Problem})

	p.configure("", "    egress: {allow: [example.com]}")
	_, text = p.diagnose("", statuses{"configuration": doctor.Warning})
	testkit.Contains(p.t, text, "--accept-unenforced-egress")

	p.configure("", "    command: none")
	testkit.Contains(p.t, p.fails("doctor --aws").stdout, "problem  configuration", "sandboxes.app.command")

	testkit.Check(p.t, os.Remove(filepath.Join(p.Dir, "serverless.yml")))
	p.write("serverless.schema.json", "{}")
	p.diagnose("", statuses{"configuration": doctor.Skipped, "stack": doctor.Skipped})
	for _, region := range []string{"sa-east-1", "us-east-1"} {
		p.aws.intercept(fmt.Sprintf(listBases, region), func(w http.ResponseWriter, _ url.Values) bool {
			w.Header().Set("X-Amzn-Errortype", "AccessDeniedException")
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"message": null}`)
			return true
		})
	}
	_, text = p.diagnose("--region sa-east-1", statuses{"configuration": doctor.Skipped, "stack": doctor.Skipped, "region": doctor.Problem, "base image": doctor.Skipped})
	testkit.Contains(p.t, text, "sa-east-1 does not seem to have Lambda MicroVMs", "such as us-east-1")
	_, text = p.diagnose("", statuses{"configuration": doctor.Skipped, "stack": doctor.Skipped, "base image": doctor.Problem})
	testkit.Contains(p.t, text, "needs permission for lambda:ListManagedMicrovmImageVersions")
}
