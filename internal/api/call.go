package api

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
)

// credentialScope finds the region in a signature: key/date/region/service/aws4_request.
var credentialScope = regexp.MustCompile(`/\d{8}/([a-z0-9-]{1,32})/[^/]+/aws4_request`)

// call is one request. Its Resource is at first what the path names.
type call struct {
	*control.Call
	operation *model.Operation
	request   *http.Request
	// explain turns a failure into what the caller is told: see [server.explain].
	explain func(error) (_ apiError, message string)
}

func (s *server) callOf(o *model.Operation, r *http.Request, caller auth.Caller) call {
	c := call{operation: o, request: r}
	c.Call = &control.Call{Caller: caller, From: r.RemoteAddr, Region: caller.Region, Operation: o.Name, Resource: resourceOf(o, r)}
	c.ByName = strings.HasPrefix(o.Path, wire.Prefix)
	if c.Region != "" {
		return c
	}
	if scope := credentialScope.FindStringSubmatch(cmp.Or(r.Header.Get("Authorization"), r.URL.Query().Get("X-Amz-Credential"))); scope != nil {
		c.Region = scope[1]
	} else {
		c.Region, c.AnyRegion = s.Region, true
	}
	return c
}

// resourceOf returns what a request's path names.
func resourceOf(o *model.Operation, r *http.Request) string {
	var parts []string
	for segment := range strings.SplitSeq(o.Path, "/") {
		if name, isWildcard := strings.CutPrefix(segment, "{"); isWildcard {
			parts = append(parts, r.PathValue(strings.TrimRight(name, ".}")))
		}
	}
	return strings.Join(parts, "/")
}
