package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// Gap is an action that IAM's simulator did not allow.
type Gap struct {
	Principal string `json:"principal"`
	Action    string `json:"action"`
	Resource  string `json:"resource"`
	// KeyAlias narrows a Resource of all keys to the one that has this alias.
	KeyAlias string   `json:"keyAlias,omitempty"`
	Commands []string `json:"commands"`
	Purpose  string   `json:"purpose"`
	// Reason says why it is refused, and Fix what to do about that.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
	// Certain is false if something that the simulator cannot see may allow it.
	Certain     bool `json:"certain"`
	StopsDeploy bool `json:"stopsDeploy"`
}

// Principal returns the user or role whose policies are those of a caller, as GetCallerIdentity names it.
func Principal(ctx context.Context, api *iam.Client, callerARN string) (string, error) {
	switch {
	case strings.HasSuffix(callerARN, ":root"):
		return "", errors.New("IAM cannot simulate the root user, whom only an organization's policies limit")
	case strings.Contains(callerARN, ":federated-user/"):
		return "", errors.New("IAM cannot simulate a federated user, whose rights depend on its session's policy")
	}
	return account.WithPath(ctx, api, account.PrincipalOf(callerARN)), nil
}

// Simulate returns what a principal lacks of the needs that it is to meet. It changes nothing.
func Simulate(ctx context.Context, api *iam.Client, stage Stage, principal string, meets func(Need) bool) (gaps []Gap, err error) {
	// Each is a gap until it is allowed.
	var wanted []Gap
	var questions []question
	actions := map[question][]string{}
	for _, need := range Needs {
		if need.on == nil || !meets(need) {
			continue
		}
		for _, resource := range need.on(stage) {
			q := question{principal: principal, resource: resource, region: stage.Service.Region, passedTo: passedTo(stage, resource)}
			if slices.Contains(bucketKey(stage), resource) {
				q.keyAlias = keyAlias(stage)
			}
			if actions[q] == nil {
				questions = append(questions, q)
			}
			for _, action := range need.Actions {
				actions[q] = append(actions[q], action)
				wanted = append(wanted, Gap{
					Principal: principal, Action: action, Resource: resource, KeyAlias: q.keyAlias,
					Commands: need.Commands, Purpose: need.Purpose, StopsDeploy: need.stopsDeploy(stage),
				})
			}
		}
	}

	results := map[string][]types.EvaluationResult{} // by resource
	for _, q := range questions {
		if results[q.resource], err = q.ask(ctx, api, slices.Compact(slices.Sorted(slices.Values(actions[q])))); err != nil {
			return nil, err
		}
	}
	for _, gap := range wanted {
		i := slices.IndexFunc(results[gap.Resource], func(r types.EvaluationResult) bool {
			return strings.EqualFold(aws.ToString(r.EvalActionName), gap.Action)
		})
		if i < 0 {
			return nil, fmt.Errorf("IAM's simulator gave no answer for %s", gap.Action)
		}
		if result := results[gap.Resource][i]; result.EvalDecision != types.PolicyEvaluationDecisionTypeAllowed {
			gap.Reason, gap.Fix, gap.Certain = explain(stage, gap.Resource, result)
			gaps = append(gaps, gap)
		}
	}
	return gaps, nil
}

// passedTo returns the service that would be given the resource, if that is a role.
func passedTo(stage Stage, resource string) string {
	if resource == stage.Service.Deployment.RoleARN {
		return "cloudformation.amazonaws.com"
	}
	// Lambda has been seen to leave iam:PassedToService unset, so a policy that requires it must not pass.
	return ""
}

// question is about one resource, since the simulator tries every action on every resource that it is given.
type question struct {
	principal, resource, region, passedTo, keyAlias string
}

func (q question) ask(ctx context.Context, api *iam.Client, actions []string) (results []types.EvaluationResult, err error) {
	input := &iam.SimulatePrincipalPolicyInput{PolicySourceArn: &q.principal, ActionNames: actions, ResourceArns: []string{q.resource}}
	for _, entry := range [][2]string{{"aws:RequestedRegion", q.region}, {"iam:PassedToService", q.passedTo}} {
		if entry[1] != "" {
			input.ContextEntries = append(input.ContextEntries,
				types.ContextEntry{ContextKeyName: &entry[0], ContextKeyType: types.ContextKeyTypeEnumString, ContextKeyValues: entry[1:]})
		}
	}
	if q.keyAlias != "" {
		input.ContextEntries = append(input.ContextEntries, types.ContextEntry{
			ContextKeyName: aws.String("kms:ResourceAliases"), ContextKeyType: types.ContextKeyTypeEnumStringList, ContextKeyValues: []string{q.keyAlias},
		})
	}
	for pages := iam.NewSimulatePrincipalPolicyPaginator(api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if account.HasCode(err, "InvalidInput") && len(actions) > 1 { // it refuses some mixtures of actions
			first, err := q.ask(ctx, api, actions[:1])
			if err != nil {
				return nil, err
			}
			rest, err := q.ask(ctx, api, actions[1:])
			return append(first, rest...), err
		}
		if err != nil {
			return nil, err
		}
		results = append(results, page.EvaluationResults...)
	}
	return results, nil
}

func explain(stage Stage, resource string, result types.EvaluationResult) (reason, fix string, certain bool) {
	unknown := result.MissingContextValues
	for _, specific := range result.ResourceSpecificResults {
		unknown = append(unknown, specific.MissingContextValues...)
	}
	slices.Sort(unknown)
	organization, boundary := result.OrganizationsDecisionDetail, result.PermissionsBoundaryDecisionDetail
	switch {
	case organization != nil && !organization.AllowedByOrganizations:
		// The simulator judges such a policy's conditions without their values, and does not say so.
		// https://github.com/aws/aws-cli/issues/10525
		return "a service control policy may forbid it", "if the call is refused, ask the organization's administrator to allow it", false
	case len(unknown) > 0:
		return "it depends on " + strings.Join(slices.Compact(unknown), ", "), "check those conditions in the policies, or allow it without them", false
	case result.EvalDecision == types.PolicyEvaluationDecisionTypeExplicitDeny:
		return "a policy denies it", "remove it from that Deny statement", true
	case boundary != nil && !boundary.AllowedByPermissionsBoundary:
		return "the permissions boundary leaves it out", "allow it in the boundary, and in a policy", true
	case strings.HasPrefix(aws.ToString(result.EvalActionName), "kms:"):
		return "no policy of IAM allows it, though the key's own may", "allow it in either", false
	case strings.HasPrefix(aws.ToString(result.EvalActionName), "s3:") && stage.Service.Deployment.Bucket.Name != "":
		return "no policy of IAM allows it, though the bucket's own may", "allow it in either", false
	case stage.Service.Name == anyName && resource != "*" && strings.Contains(resource, anyName):
		return "no policy allows it for every name, though one may for yours", "allow it if none does", false
	}
	return "no policy allows it", "allow it", true
}
