//go:build unix

package deploy

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/deploy/access"
)

var signedService = regexp.MustCompile(`/(\w+)/aws4_request`)

// restActions holds the actions of the calls that do not name their operation. The first to match a method, path and query counts.
var restActions = [][2]string{
	{`^GET /[^/]+/managed-microvm-images/[^/]+/versions\?`, "lambda:ListManagedMicrovmImageVersions"},
	{`^GET /[^/]+/microvm-images/[^/]+\?`, "lambda:GetMicrovmImage"},
	{`^GET /[^/]+/microvm-images/[^/]+/versions\?`, "lambda:ListMicrovmImageVersions"},
	{`^GET /[^/]+/microvm-images/[^/]+/versions/[^/]+\?`, "lambda:GetMicrovmImageVersion"},
	{`^DELETE /[^/]+/microvm-images/[^/]+/versions/[^/]+\?`, "lambda:DeleteMicrovmImageVersion"},
	{`^GET /[^/]+/microvm-images/[^/]+/versions/[^/]+/builds\?`, "lambda:ListMicrovmImageBuilds"},
	{`^GET /[^/]+/microvms\?`, "lambda:ListMicrovms"},
	{`^GET /[^/]+/microvms/[^/]+\?`, "lambda:GetMicrovm"},
	{`^DELETE /[^/]+/microvms/[^/]+\?`, "lambda:TerminateMicrovm"},
	{`^HEAD /[^/]+\?$|^GET /[^/]+\?.*list-type=`, "s3:ListBucket"},
	{`^GET /[^/]+\?(.*&)?versions\b`, "s3:ListBucketVersions"},
	{`^GET /[^/]+\?encryption`, "s3:GetEncryptionConfiguration"},
	{`^PUT /[^/]+\?$`, "s3:CreateBucket"},
	{`^PUT /[^/]+\?versioning`, "s3:PutBucketVersioning"},
	{`^POST /[^/]+\?delete`, "s3:DeleteObject"},
	{`x-id=GetObject$`, "s3:GetObject"},
	{`x-id=PutObject$`, "s3:PutObject"},
}

// actionOf returns the IAM action of a call that [identify] has named, or else the call as it was made.
func actionOf(r *http.Request, name string) string {
	if service := signedService.FindStringSubmatch(r.Header.Get("Authorization")); service != nil && !strings.Contains(name, " ") {
		return service[1] + ":" + name
	}
	call := name + "?" + r.URL.RawQuery
	for _, rest := range restActions {
		if regexp.MustCompile(rest[0]).MatchString(call) {
			return rest[1]
		}
	}
	return call
}

// checkActions fails if a command has made a call that the table of needs does not list for it. Every command of every case comes here.
func (p *project) checkActions(command string) {
	p.t.Helper()
	commands := strings.Fields(command)[:1]
	if text, err := os.ReadFile(filepath.Join(p.Dir, "serverless.yml")); err == nil {
		if bytes.Contains(text, []byte("automatic: true")) {
			commands = append(commands, "prune")
		}
		if regexp.MustCompile(`\$\{(ssm|s3|cf)`).Match(text) {
			commands = append(commands, access.Variables)
		}
	}
	listed := []string{"sts:GetCallerIdentity"} // which needs no permission
	for _, need := range access.Needs {
		if !need.ByStack && slices.ContainsFunc(need.Commands, func(name string) bool { return slices.Contains(commands, name) }) {
			listed = append(listed, need.Actions...)
		}
	}
	p.aws.locked(func() {
		p.aws.lastActions, p.aws.actions = slices.Compact(slices.Sorted(slices.Values(p.aws.actions))), nil
	})
	for _, action := range p.aws.lastActions {
		if !slices.Contains(listed, action) {
			p.t.Errorf("sandpit %s needs %s, which access.Needs does not list for it", command, action)
		}
	}
}
