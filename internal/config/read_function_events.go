package config

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// gatewaySeconds is how long API Gateway waits for a function: 29 for a REST API, 30 for an HTTP API.
	gatewaySeconds = 30
	// maxRouteID leaves room for a prefix within CloudFormation's 255 characters.
	maxRouteID = 230
)

var (
	routeMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", AnyMethod}
	pathSegment  = regexp.MustCompile(`^([\w.:~-]+|\{[\w.-]+\+?\})$`)
	spellInPath  = strings.NewReplacer("-", "Dash", "}", "Var")
)

// PathID returns what stands for a path in logical ids: "UsersUseridVar" for users/{user_id}.
func PathID(segments []string) string {
	var id strings.Builder
	for _, segment := range segments {
		part := notAlphanumeric.ReplaceAllString(spellInPath.Replace(strings.ToLower(segment)), "")
		id.WriteString(logicalIDPart(part))
	}
	return id.String()
}

// Path returns the route's path, with a leading slash.
func (r Route) Path() string { return "/" + strings.Join(r.Segments, "/") }

// RESTID returns the logical id of the route as a REST API's method.
func (r Route) RESTID() string {
	return "ApiGatewayMethod" + PathID(r.Segments) + PathID([]string{r.Method})
}

// HTTPAPIID returns the logical id of the route in an HTTP API.
func (r Route) HTTPAPIID() string {
	if r.Method == "" {
		return "HttpApiRouteDefault"
	}
	return "HttpApiRoute" + PathID([]string{r.Method}) + PathID(r.Segments)
}

// RESTResourceID returns the logical id of a level of a REST API's paths.
func RESTResourceID(segments []string) string { return "ApiGatewayResource" + PathID(segments) }

func (l *loader) readEvents(f *Function, events setting) {
	for _, event := range events.list() {
		kinds := event.required().keys()
		if event.value.kind == mappingKind && len(kinds) != 1 {
			event.refuse(`an event has one key, such as "httpApi", and this has %d; check its indentation`, len(kinds))
			continue
		}
		for _, kind := range kinds {
			l.readEvent(f, event, kind)
		}
	}
	if len(f.REST)+len(f.HTTPAPI) > 0 && f.TimeoutSeconds > gatewaySeconds {
		events.warn("API Gateway gives up after about %d seconds, though the function's timeout is %d", gatewaySeconds, f.TimeoutSeconds)
	}
}

func (l *loader) readEvent(f *Function, event setting, kind string) {
	switch kind {
	case "http":
		s := event.get(kind)
		if route, ok := readRoute(s); ok && l.claim(s, "CloudFormation id", route.RESTID()) {
			l.claimRESTPath(s, route.Segments)
			f.REST = append(f.REST, route)
		}
	case "httpApi":
		s, route, ok := event.get(kind), Route{}, true
		if s.value.text != "*" && s.get("path").value.text != "*" {
			route, ok = readRoute(s)
		} else if s.value.kind == mappingKind {
			s.allowSupported("method", "path").get("method").oneOf("*")
		}
		if ok && l.claim(s, "CloudFormation id", route.HTTPAPIID()) {
			f.HTTPAPI = append(f.HTTPAPI, route)
		}
	default:
		event.key(kind).refuse(`sandpit does not support this event, only "http" and "httpApi"; %s`, unsupportedAdvice)
	}
}

// claimRESTPath reserves the logical id of each level of a path. Routes may share a level, but two paths may not share an
// id.
func (l *loader) claimRESTPath(s setting, segments []string) {
	for i := range segments {
		level := segments[:i+1]
		if known := "path " + strings.Join(level, "/"); l.claimed[known] == "" {
			l.claimed[known] = s.path
			if l.claim(s, "CloudFormation id", RESTResourceID(level)) {
				l.claimRESTVariable(s, level)
			}
		}
	}
}

// claimRESTVariable refuses /users/{name} beside /users/{id}, as API Gateway would in the middle of a deploy.
func (l *loader) claimRESTVariable(s setting, level []string) {
	parent, last := level[:len(level)-1], level[len(level)-1]
	if !strings.HasPrefix(last, "{") || strings.HasSuffix(last, "+}") {
		return
	}
	place := "variable under " + strings.Join(parent, "/")
	if other := l.claimed[place]; other != "" {
		s.refuse("another route has %s where this has %s, and a REST API allows one variable there; use the same name", truncate(other), truncate(last))
		return
	}
	l.claimed[place] = last
}

// readRoute reads "POST /webhook", or a mapping of the two.
func readRoute(s setting) (route Route, ok bool) {
	var method, path string
	if words := strings.Fields(s.value.text); len(words) == 2 {
		method, path = words[0], words[1]
	} else if s.value.kind == mappingKind {
		s.allowSupported("method", "path")
		var hasMethod, hasPath bool
		method, hasMethod = s.get("method").required().text()
		path, hasPath = s.get("path").required().text()
		if !hasMethod || !hasPath {
			return Route{}, false
		}
	} else {
		s.required().expected(`a method and a path, such as "POST /webhook"`)
		return Route{}, false
	}

	route.Method = strings.ToUpper(method)
	if method == "*" {
		route.Method = AnyMethod
	}
	if trimmed := strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/"); trimmed != "" {
		route.Segments = strings.Split(trimmed, "/")
	}
	greedy := slices.IndexFunc(route.Segments, func(segment string) bool { return strings.HasSuffix(segment, "+}") })
	switch {
	case !slices.Contains(routeMethods, route.Method):
		s.refuse("%q is not a method; use %s", truncate(method), sentenceList(routeMethods, "or"))
	case slices.ContainsFunc(route.Segments, func(segment string) bool { return !pathSegment.MatchString(segment) }):
		s.refuse("%q is not a path; between slashes, write letters, digits and _ . : ~ -, or one {variable}", truncate(path))
	case greedy >= 0 && greedy < len(route.Segments)-1:
		s.refuse("%s takes the rest of the path, so it must come last", truncate(route.Segments[greedy]))
	case len(PathID(route.Segments)) > maxRouteID:
		s.refuse("the path is too long for a CloudFormation id, in which it can have %d characters; shorten it", maxRouteID)
	default:
		return route, true
	}
	return Route{}, false
}

func readFunctionURL(s setting) *FunctionURL {
	if s.value.kind == mappingKind {
		s.allowSupported("authorizer", "invokeMode")
	} else if !s.boolean(false) {
		return nil
	}
	return &FunctionURL{
		IAM:       s.get("authorizer").oneOf("aws_iam") != "",
		Streaming: s.get("invokeMode").oneOf("BUFFERED", "RESPONSE_STREAM") == "RESPONSE_STREAM",
	}
}
