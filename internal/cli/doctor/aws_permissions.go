package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/sandpit/sandpit/internal/deploy/access"
)

const compareByHand = "Compare the policies with the list in the manual, under Deploying to AWS"

// tryCaller checks the calls that sandpit makes itself.
func (i *inspection) tryCaller(ctx context.Context) Finding {
	return i.simulate(ctx, "", func(need access.Need) bool { return !need.ByStack })
}

// tryStackRights checks the calls that CloudFormation makes for the stack's resources.
func (i *inspection) tryStackRights(ctx context.Context) Finding {
	finding := i.simulate(ctx, i.stage.StackRole(), func(need access.Need) bool { return need.ByStack })
	if service := i.stage.Service; len(service.Functions) > 0 || service.Resources.Map("Resources") != nil {
		finding.Detail += "\ncould not check: what `functions` and `resources` need"
		finding.Status = worse(finding.Status, Unknown)
		finding.Fix = cmp.Or(finding.Fix, "Allow the actions that create, update and delete their types of resource")
	}
	return finding
}

// simulate checks the needs that a role is to meet, or with none the caller.
func (i *inspection) simulate(ctx context.Context, role string, meets func(access.Need) bool) Finding {
	api := iam.NewFromConfig(i.settings)
	principal, policy, field := role, &i.report.RolePolicy, "deploymentRolePolicy"
	if role == "" {
		var err error
		if principal, err = access.Principal(ctx, api, i.caller); err != nil {
			return couldNotCheck(err, compareByHand)
		}
		policy, field = &i.report.Policy, "policy"
	}
	gaps, err := access.Simulate(ctx, api, i.stage, principal, meets)
	if err != nil {
		return couldNotCheck(err, compareByHand)
	}
	if len(gaps) == 0 {
		return passed("IAM's simulator allows every action for %s", principal)
	}
	i.report.Missing = append(i.report.Missing, gaps...)
	*policy = access.PolicyFor(slices.DeleteFunc(slices.Clone(i.report.Missing), func(gap access.Gap) bool { return gap.Principal != principal }))

	finding := Finding{
		Status: Warning, Detail: principal + " lacks:" + describeGaps(gaps),
		Fix: fmt.Sprintf("Add --json, and pipe it to `jq .%s`, for a policy that allows these", field),
	}
	if !i.hasFile {
		finding.Fix += ". If your policies name a service's resources, run this in its directory"
	}
	for _, gap := range gaps {
		if gap.StopsDeploy && gap.Certain {
			finding.Status = Problem
		} else if gap.StopsDeploy {
			finding.Status = worse(finding.Status, Unknown)
		}
	}
	return finding
}

// describeGaps returns a paragraph for each purpose and reason, each after a newline.
func describeGaps(gaps []access.Gap) string {
	type paragraph struct {
		why                string
		actions, resources []string
	}
	var paragraphs []*paragraph
	for _, gap := range gaps {
		why := fmt.Sprintf("for %s (%s)\n    %s: %s", gap.Purpose, strings.Join(gap.Commands, ", "), gap.Reason, gap.Fix)
		if gap.StopsDeploy && gap.Certain {
			why += ", or the deploy fails"
		}
		n := slices.IndexFunc(paragraphs, func(p *paragraph) bool { return p.why == why })
		if n < 0 {
			n, paragraphs = len(paragraphs), append(paragraphs, &paragraph{why: why})
		}
		p := paragraphs[n]
		p.actions, p.resources = append(p.actions, gap.Action), append(p.resources, gap.Resource)
	}
	distinct := func(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
	var text strings.Builder
	for _, p := range paragraphs {
		fmt.Fprintf(&text, "\n  %s\n    on %s\n    %s", strings.Join(distinct(p.actions), ", "), strings.Join(distinct(p.resources), "\n    on "), p.why)
	}
	return text.String()
}
