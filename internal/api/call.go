package api

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// credentialScope finds the region in a signature: key/date/region/service/aws4_request.
var credentialScope = regexp.MustCompile(`/\d{8}/([a-z0-9-]{1,32})/[^/]+/aws4_request`)

// call is one request.
type call struct {
	operation *model.Operation
	request   *http.Request
	caller    auth.Caller
	region    string
	// anyRegion is set for a request that names no region, such as curl's.
	anyRegion bool
	// resource is what the audit names: at first, what the path does.
	resource *string
	// explain turns a failure into what the caller is told: see [server.explain].
	explain func(error) apiError
}

func (s *server) callOf(o *model.Operation, r *http.Request) call {
	c := call{operation: o, request: r, caller: auth.CallerOf(r.Context()), resource: new(resourceOf(o, r))}
	if c.region = c.caller.Region; c.region != "" {
		return c
	}
	if scope := credentialScope.FindStringSubmatch(cmp.Or(r.Header.Get("Authorization"), r.URL.Query().Get("X-Amz-Credential"))); scope != nil {
		c.region = scope[1]
	} else {
		c.region, c.anyRegion = s.Region, true
	}
	return c
}

// concerns tells the audit of a resource that the path does not name.
func (c call) concerns(resource string) { *c.resource = resource }

// seesMicroVM hides those of other regions, and of images that the caller may not use.
func (c call) seesMicroVM(vm *engine.MicroVM) bool {
	return c.sees(vm.Region) && c.caller.MayUse(vm.Version.ARN)
}

// sees keeps regions apart.
func (c call) sees(region string) bool { return c.anyRegion || region == c.region }

func (c call) launching() bool { return c.operation.Name == "RunMicrovm" }

func (c call) errNotAuthorized(resource string) error {
	return fault.Denied.Errorf("User: %s is not authorized to perform: lambda:%s on resource: %s", c.caller.ARN(), c.operation.Name, resource)
}

// imageARN checks that an identifier could be one of the caller's own images.
func (s *server) imageARN(c call, identifier string) (string, error) {
	if s.Aliases != nil {
		if resolved, err := s.Aliases.Resolve(identifier, c.launching()); resolved != "" || err != nil {
			return resolved, err
		}
	}
	switch parsed, ok := arn.Parse(identifier); {
	case c.launching() && !strings.HasPrefix(identifier, "arn:"):
		return "", fault.Invalid.Errorf("Malformed ARN - doesn't start with 'arn:'")
	case ok && strings.HasPrefix(parsed.Kind, arn.KindImage+"/"):
		return "", c.errNotAuthorized(identifier)
	case !ok || parsed.Kind != arn.KindImage || parsed.Name == "":
		return "", fault.Invalid.Errorf("Invalid ARN format: %s", identifier)
	case parsed.Account == arn.ManagedAccount:
		return "", fault.Denied.Errorf("User: %s is not authorized to perform this operation", c.caller.ARN())
	case parsed.Account != arn.LocalAccount, !c.caller.MayUse(identifier):
		return "", c.errNotAuthorized(identifier)
	case !c.sees(parsed.Region) && c.launching():
		return "", fault.NotFound.Errorf("No active version found for MicroVM image %s", identifier)
	case !c.sees(parsed.Region):
		return "", fault.NotFound.Errorf("MicroVMImage not found for MicroVMImageID: %s", identifier)
	}
	return identifier, nil
}
