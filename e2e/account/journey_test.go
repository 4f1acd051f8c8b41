//go:build linux

package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	stacktypes "github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	viaMake = makeTestAWS + " ACCOUNT=" + arn.LocalAccount
	// directly is for the flags that the Makefile does not pass.
	directly = `go run ./e2e/account -sandpit "$PROGRAMS/sandpit" -account ` + arn.LocalAccount
)

// Each case must leave the account empty, however its run ends.
func TestAgainstStandIns(t *testing.T) {
	backends := newBackends(t)
	for _, test := range []struct {
		name string
		run  func(*standIn, terminal)
	}{
		{"Refusals", testRefusals}, {"Journey", testJourney}, {"FailedStep", testFailedStep},
		{"CtrlC", testCtrlC}, {"Deadline", testDeadline}, {"FailedCleanUp", testFailedCleanUp},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := backends.newStandIn(t)
			test.run(s, s.terminal())
			if left := s.contents(); len(left) > 0 {
				t.Errorf("the account still has %q", left)
			}
		})
	}
}

func testRefusals(s *standIn, term terminal) {
	for line, complaint := range map[string]string{
		makeTestAWS + " ACCOUNT=111122223333":                    "belong to the account 000000000000, not to 111122223333",
		makeTestAWS + " ACCOUNT=111122223333 REMOVE=t0123456789": "belong to the account 000000000000, not to 111122223333",
		makeTestAWS + " ACCOUNT=yes":                             "12 digits",
		viaMake + " REMOVE=prod":                                 "not a stage that this test makes",
		"go run ./e2e/account":                                   "12 digits",
	} {
		testkit.Contains(s.t, term.fails(line), complaint, "Nothing was changed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.calls, []string{"GetCallerIdentity", "GetCallerIdentity"}) {
		s.t.Errorf("the calls were %q", s.calls)
	}
}

func testJourney(s *standIn, term terminal) {
	printed := term.succeeds(viaMake)
	s.t.Log(printed)
	testkit.Contains(s.t, printed, "account 000000000000 in "+region, "PASSED")
}

// A launch whose output goes astray fails the journey while its MicroVM runs, and leaves a log group that no stack owns.
func testFailedStep(s *standIn, term terminal) {
	s.ignoreLogGroup.Store(true)
	testkit.Contains(s.t, term.fails(directly+" -max-lag 1s"), `FAILED: logs: "GET /logged" has not reached the log group /sandpit-test-aws/`,
		"Deleting the log group /aws/lambda-microvms/", "Nothing of the stage remains")
}

func testCtrlC(s *standIn, term terminal) {
	s.holdShells.Store(true)
	process := term.start("exec " + viaMake)
	testkit.Eventually(s.t, "exec has begun", s.held.Load)
	term.pressCtrlC(process)
	testkit.Contains(s.t, term.wait(process, false), "FAILED: exec: interrupt", "Nothing of the stage remains")
}

// The run cannot get past exec. On a slow machine it meets the deadline sooner, and must end as cleanly.
func testDeadline(s *standIn, term terminal) {
	s.holdShells.Store(true)
	testkit.Contains(s.t, term.fails(directly+" -deadline 8s"), "the deadline of 8s has passed")
}

func testFailedCleanUp(s *standIn, term terminal) {
	s.front.Deny("/auth-token")
	s.denyDeleteStack.Store(true)
	printed := term.fails(viaMake)
	testkit.Contains(s.t, printed, "FAILED: invoke: ", "cloudformation:DeleteStack")
	command := find(s.t, `Finish the clean-up with:\n  (.+)`, printed)
	left := stage{find(s.t, `REMOVE=(\w+)`, command), s.settings}
	if !slices.Contains(s.contents(), left.stack()) {
		s.t.Errorf("the account has only %q", s.contents())
	}

	s.denyDeleteStack.Store(false)
	term.env = append(term.env, "AWS_PROFILE=", "AWS_REGION=us-west-2") // as in another terminal
	testkit.Contains(s.t, term.succeeds(strings.Replace(command, "make test-aws", makeTestAWS, 1)), "Nothing of the stage remains")
}

// contents lists the account's resources. Unlike the journey's own search, it assumes no name. It leaves out roles, since
// moto creates anew whatever a deleted stack's outputs refer to, when that stack is described.
func (s *standIn) contents() (names []string) {
	t, ctx := s.t, s.t.Context()
	for _, stack := range testkit.Must(cloudformation.NewFromConfig(s.settings).ListStacks(ctx, nil))(t).StackSummaries {
		if stack.StackStatus != stacktypes.StackStatusDeleteComplete {
			names = append(names, *stack.StackName)
		}
	}
	for _, vm := range testkit.Must(s.microVMs.ListMicrovms(ctx, nil))(t).Items {
		if vm.State != types.MicrovmStateTerminated {
			names = append(names, *vm.MicrovmId)
		}
	}
	for _, image := range testkit.Must(s.microVMs.ListMicrovmImages(ctx, nil))(t).Items {
		names = append(names, *image.ImageArn)
	}
	for _, group := range testkit.Must(cloudwatchlogs.NewFromConfig(s.settings).DescribeLogGroups(ctx, nil))(t).LogGroups {
		names = append(names, *group.LogGroupName)
	}
	objects := account.S3(s.settings)
	for _, bucket := range testkit.Must(objects.ListBuckets(ctx, nil))(t).Buckets {
		listed := testkit.Must(objects.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: bucket.Name}))(t)
		for _, version := range listed.Versions {
			names = append(names, *version.Key)
		}
		for _, marker := range listed.DeleteMarkers {
			names = append(names, *marker.Key)
		}
	}
	return names
}
