//go:build unix

package deploy

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
)

const (
	stackID   = "arn:aws:cloudformation:us-east-1:123456789012:stack/shop-dev/1"
	stackType = "AWS::CloudFormation::Stack"
	imageType = "AWS::Lambda::MicrovmImage"
)

type event struct {
	id, kind, status, reason string
	// then runs as the event happens.
	then func()
}

// script plays an operation, which moto cannot fail or take time over. Each look
// at the stack brings on one event, and each page of events holds one.
func (a *account) script(operation string, events ...event) {
	a.locked(func() {
		if a.intercepts["DescribeEvents"] == nil { // which moto lacks
			a.intercepts["DescribeEvents"] = func(w http.ResponseWriter, form url.Values) bool { return reply(w, form, "") }
		}
	})
	begun, happened, status := false, 0, ""
	now := time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
	a.intercept(operation, func(w http.ResponseWriter, form url.Values) bool {
		begun = true
		return reply(w, form, "<StackId>"+stackID+"</StackId><OperationId>1</OperationId>")
	})
	a.intercept("DescribeStacks", func(w http.ResponseWriter, form url.Values) bool {
		if !begun {
			return false
		}
		if happened < len(events) {
			e := events[happened]
			if happened++; e.kind == stackType {
				status = e.status
			}
			if e.then != nil {
				e.then()
			}
		}
		return reply(w, form, stackXML(stackID, status))
	})
	a.intercept("DescribeStackEvents", func(w http.ResponseWriter, form url.Values) bool {
		if !begun || happened == 0 {
			return begun && reply(w, form, "")
		}
		i, next := happened-1, ""
		if token := form.Get("NextToken"); token != "" {
			i = must(strconv.Atoi(token))
		}
		if i > 0 {
			next = fmt.Sprintf("<NextToken>%d</NextToken>", i-1)
		}
		e := events[i]
		return reply(w, form, fmt.Sprintf(`<StackEvents><member><EventId>%d</EventId><LogicalResourceId>%s</LogicalResourceId>
			<ResourceType>%s</ResourceType><ResourceStatus>%s</ResourceStatus><ResourceStatusReason>%s</ResourceStatusReason>
			<Timestamp>%s</Timestamp></member></StackEvents>%s`, i, e.id, e.kind, e.status, e.reason, now, next))
	})
}

func stackXML(id, status string) string {
	return fmt.Sprintf("<Stacks><member><StackId>%s</StackId><StackStatus>%s</StackStatus></member></Stacks>", id, status)
}

// pretend gives moto's stack each of the statuses for one look.
func (a *account) pretend(statuses ...string) {
	id := *a.stack().StackId
	a.intercept("DescribeStacks", func(w http.ResponseWriter, form url.Values) bool {
		if len(statuses) == 0 {
			return false
		}
		status := statuses[0]
		statuses = statuses[1:]
		return reply(w, form, stackXML(id, status))
	})
}

func failedBuild(p *project) {
	ctx, logs, group := p.t.Context(), cloudwatchlogs.NewFromConfig(p.aws.settings), aws.String("/aws/lambda-microvms/shop-app-dev")
	must(logs.CreateLogGroup(ctx, &cloudwatchlogs.CreateLogGroupInput{LogGroupName: group}))
	for stream, text := range map[string]string{
		"build":                    "first step\n" + strings.Repeat("working\n", 100) + "make: \x1b]0;title\x07not found",
		"2026/01/01[1.0]microvm-1": "serving a request",
	} {
		must(logs.CreateLogStream(ctx, &cloudwatchlogs.CreateLogStreamInput{LogGroupName: group, LogStreamName: &stream}))
		must(logs.PutLogEvents(ctx, &cloudwatchlogs.PutLogEventsInput{LogGroupName: group, LogStreamName: &stream,
			LogEvents: []logtypes.InputLogEvent{{Message: &text, Timestamp: aws.Int64(time.Now().UnixMilli())}}}))
	}
	fail := func() {
		p.aws.microVMs.versions = []version{{"1.0", "SUCCESSFUL", 1}, {"2.0", "FAILED", time.Now().Unix()}}
	}
	// The rollback is quicker than the look that would see the failure.
	rollBack := func() {
		p.aws.microVMs.versions = nil
		must(logs.DeleteLogGroup(ctx, &cloudwatchlogs.DeleteLogGroupInput{LogGroupName: group}))
	}
	p.aws.script("CreateStack",
		event{"shop-dev", stackType, "CREATE_IN_PROGRESS", "User Initiated", nil},
		event{"AppImage", imageType, "CREATE_IN_PROGRESS", "", fail},
		event{"SandboxesDashboard", "AWS::CloudWatch::Dashboard", "CREATE_FAILED", "Resource creation cancelled", nil},
		event{"AppImage", imageType, "CREATE_FAILED", "NotStabilized", rollBack},
		event{"shop-dev", stackType, "DELETE_COMPLETE", "", nil})
	p.fails("deploy").says(
		"  AppImage (AWS::Lambda::MicrovmImage) CREATE_IN_PROGRESS\n",
		"Error: the stack shop-dev ended in DELETE_COMPLETE\nAppImage (AWS::Lambda::MicrovmImage): NotStabilized\n",
		"Sandbox app failed to build: The container image build failed.", "not found",
	).omits("first step", "serving a request", "\x1b", "prune")
}

func versionQuota(p *project) {
	p.succeeds("deploy")
	p.aws.locked(func() { p.aws.microVMs.versions = []version{{"50.0", "FAILED", 1}} })
	p.aws.script("UpdateStack",
		event{"shop-dev", stackType, "UPDATE_IN_PROGRESS", "User Initiated", nil},
		event{"AppImage", imageType, "UPDATE_FAILED", "ServiceQuotaExceededException", nil},
		event{"shop-dev", stackType, "UPDATE_ROLLBACK_COMPLETE", "", nil})
	p.fails("deploy --force").says("ended in UPDATE_ROLLBACK_COMPLETE", "sandpit prune").omits("failed to build")
}

func busyStack(p *project) {
	p.succeeds("deploy")
	p.aws.pretend("UPDATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS")
	p.succeeds("deploy").says("Waiting for the stack shop-dev, which is in UPDATE_IN_PROGRESS", skipped)

	p.aws.pretend("UPDATE_ROLLBACK_FAILED")
	p.fails("deploy").says("continue-update-rollback")
}

func rolledBackStack(p *project) {
	p.aws.createStack(`{"Resources": {}}`)
	p.aws.pretend("ROLLBACK_COMPLETE")
	p.succeeds("deploy --dry-run")
	p.aws.pretend("ROLLBACK_COMPLETE")
	p.succeeds("deploy").says("left in ROLLBACK_COMPLETE", deployed)
	equal(p.t, "calls", p.aws.takeCalls(`^(Create|Update|Delete)Stack`), []string{"DeleteStack", "CreateStack"})
}

func stackInReview(p *project) {
	review := must(p.aws.stacks.CreateChangeSet(p.t.Context(), &cloudformation.CreateChangeSetInput{
		StackName: aws.String("shop-dev"), ChangeSetName: aws.String("theirs"), ChangeSetType: "CREATE", TemplateBody: aws.String(`{"Resources": {}}`),
	}))
	p.fails("deploy").says("REVIEW_IN_PROGRESS, with the change set theirs")
	must(p.aws.stacks.DeleteChangeSet(p.t.Context(), &cloudformation.DeleteChangeSetInput{ChangeSetName: review.Id}))
	p.succeeds("deploy").says("left in REVIEW_IN_PROGRESS", deployed)
}
