package account

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// HasCode reports whether err is a refusal by AWS with one of the codes.
func HasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode())
}

// IsDenied reports whether AWS knew the caller, and refused for lack of a permission.
func IsDenied(err error) bool {
	// A reply to HEAD has no body, so its code is the status's name.
	return HasCode(err, "AccessDenied", "AccessDeniedException", "UnauthorizedOperation", http.StatusText(http.StatusForbidden))
}

// Explain returns an error's text without the SDK's transport details, and with the next step if there is one. It keeps the
// text that callers wrapped around the error.
func Explain(err error) string {
	text := err.Error()
	for _, failure := range failedCalls(err) {
		text = strings.Replace(text, failure.Error(), explainCall(failure), 1)
	}
	return text
}

// failedCalls returns the outermost SDK errors of err's tree.
func failedCalls(err error) (failures []*smithy.OperationError) {
	switch err := err.(type) {
	case *smithy.OperationError:
		return []*smithy.OperationError{err}
	case interface{ Unwrap() error }:
		return failedCalls(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			failures = append(failures, failedCalls(part)...)
		}
	}
	return failures
}

const signIn = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or choose a profile with --aws-profile (after `aws sso login`, if it uses SSO)"

func explainCall(failure *smithy.OperationError) string {
	// The SDK has no type for a failure to get credentials.
	if _, cause, ok := strings.Cut(failure.Err.Error(), "get credentials: "); ok {
		if strings.Contains(cause, "no EC2 IMDS role found") { // the last place that it looks
			return "no AWS credentials were found\n" + signIn
		}
		for _, inner := range failedCalls(failure.Err) {
			cause = explainCall(inner)
		}
		return fmt.Sprintf("the AWS credentials could not be retrieved: %s\n%s", cause, signIn)
	}
	refusal, ok := errors.AsType[smithy.APIError](failure)
	if !ok {
		_, unsent := errors.AsType[*smithyhttp.RequestSendError](failure)
		if request, ok := errors.AsType[*url.Error](failure); ok && unsent {
			return fmt.Sprintf("%s: %s cannot be reached: %v", failure.Operation(), failure.Service(), request.Err)
		}
		if reply, ok := errors.AsType[*smithyhttp.ResponseError](failure); ok {
			if _, garbled := errors.AsType[*smithy.DeserializationError](failure); garbled {
				return unreadableReply(failure, reply)
			}
		}
		return failure.Error()
	}
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](failure); ok && refusal.ErrorCode() == "UnknownError" && refusal.ErrorMessage() == "UnknownError" {
		return unreadableReply(failure, reply) // the SDK's words for a reply with neither code nor message
	}
	text := fmt.Sprintf("%s: %s (%s)", failure.Operation(), refusal.ErrorMessage(), refusal.ErrorCode())
	switch {
	case strings.Contains(refusal.ErrorMessage(), "MultiFactorAuthentication failed"):
		return text + "\nAWS accepts each code once. Wait for the device's next one, and check the profile's mfa_serial"
	case IsDenied(refusal):
		return text + "\nThe caller needs permission for " + neededActions(failure, refusal.ErrorMessage())
	case HasCode(refusal, "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "InvalidAccessKeyId", "UnrecognizedClientException"):
		return text + "\nThe credentials have expired or are not valid. " + signIn
	}
	return text
}

func unreadableReply(failure *smithy.OperationError, reply *smithyhttp.ResponseError) string {
	return fmt.Sprintf("%s: HTTP %d from %s, in a reply that cannot be read", failure.Operation(), reply.HTTPStatusCode(), failure.Service())
}

// actionPrefixes holds the services whose name in IAM is not the SDK's in lower case.
var actionPrefixes = map[string]string{
	"Lambda Microvms": "lambda",
	"Lambda Core":     "lambda",
	"CloudWatch Logs": "logs",
	"Secrets Manager": "secretsmanager",
}

// actionsOfCall holds the calls that need other actions than the one of their name.
var actionsOfCall = map[string]string{
	"lambda:RunMicrovm":      "lambda:RunMicrovm, iam:PassRole and lambda:PassNetworkConnector",
	"s3:GetBucketEncryption": "s3:GetEncryptionConfiguration",
	"s3:HeadBucket":          "s3:ListBucket",
	"s3:ListObjectsV2":       "s3:ListBucket",
	"s3:ListObjectVersions":  "s3:ListBucketVersions",
	"s3:DeleteObjects":       "s3:DeleteObject and s3:DeleteObjectVersion",
}

var deniedAction = regexp.MustCompile(`not authorized to perform:? ([\w-]+:\w+)`)

// neededActions includes any action that AWS's own message names, such as iam:PassRole.
func neededActions(failure *smithy.OperationError, message string) string {
	call := cmp.Or(actionPrefixes[failure.Service()], strings.ToLower(failure.Service())) + ":" + failure.Operation()
	actions := cmp.Or(actionsOfCall[call], call)
	if named := deniedAction.FindStringSubmatch(message); named != nil && !strings.Contains(actions, named[1]) {
		return named[1] + ", as well as " + actions
	}
	return actions
}
