package template

import (
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// The logical ids, output keys and types of API Gateway's two kinds of API.
const (
	RESTAPIID     = "ApiGatewayRestApi"
	RESTAPIOutput = "ServiceEndpoint"
	HTTPAPIID     = "HttpApi"
	HTTPAPIOutput = "HttpApiUrl"
	// RESTDeploymentPrefix begins an id that changes with the routes.
	RESTDeploymentPrefix = "ApiGatewayDeployment"

	TypeRESTMethod     = "AWS::ApiGateway::Method"
	TypeRESTDeployment = "AWS::ApiGateway::Deployment"
	TypeHTTPAPIRoute   = "AWS::ApiGatewayV2::Route"

	// DefaultRoute is the key of the catch-all route, and the name of an HTTP API's stage.
	DefaultRoute = "$default"
)

type restAPIProperties struct {
	Name                  string
	EndpointConfiguration struct{ Types []string }
}

type restResourceProperties struct {
	API      ref        `json:"RestApiId"`
	Parent   expression `json:"ParentId"`
	PathPart string
}

type restMethodProperties struct {
	API               ref        `json:"RestApiId"`
	Resource          expression `json:"ResourceId"`
	Method            string     `json:"HttpMethod"`
	AuthorizationType string
	Integration       restIntegration
}

type restIntegration struct {
	Type   string
	Method string `json:"IntegrationHttpMethod"`
	URI    sub    `json:"Uri"`
}

type restDeploymentProperties struct {
	API       ref `json:"RestApiId"`
	StageName string
}

type httpAPIProperties struct {
	Name, ProtocolType string
}

type httpStageProperties struct {
	API        ref `json:"ApiId"`
	StageName  string
	AutoDeploy bool
}

type httpIntegrationProperties struct {
	API                                   ref    `json:"ApiId"`
	URI                                   getAtt `json:"IntegrationUri"`
	IntegrationType, PayloadFormatVersion string
}

type httpRouteProperties struct {
	API      ref `json:"ApiId"`
	RouteKey string
	Target   sub
}

func (s *stack) addRESTAPI() {
	if !slices.ContainsFunc(s.service.Functions, func(f config.Function) bool { return len(f.REST) > 0 }) {
		return
	}
	api := restAPIProperties{Name: s.service.FunctionSettings.RESTName}
	api.EndpointConfiguration.Types = []string{s.service.FunctionSettings.RESTEndpointType}
	s.addResource(RESTAPIID, resource{Type: "AWS::ApiGateway::RestApi", Properties: api})

	var methods []string
	for i := range s.service.Functions {
		f := &s.service.Functions[i]
		if len(f.REST) == 0 {
			continue
		}
		permission := s.addPermission(f, "ApiGateway", gatewayPermission(RESTAPIID, "/*/*"))
		invoke := sub{"arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${" + FunctionID(f) + ".Arn}/invocations"}
		for _, route := range f.REST {
			methods = append(methods, route.RESTID())
			s.addResource(route.RESTID(), resource{Type: TypeRESTMethod, DependsOn: []string{permission}, Properties: restMethodProperties{
				API: ref{RESTAPIID}, Resource: s.addRESTPath(route.Segments), Method: route.Method,
				AuthorizationType: "NONE", Integration: restIntegration{Type: "AWS_PROXY", Method: "POST", URI: invoke},
			}})
		}
	}
	s.addResource(s.restDeploymentID(), resource{
		Type: TypeRESTDeployment, DependsOn: methods, Properties: restDeploymentProperties{ref{RESTAPIID}, s.service.Stage},
	})
	s.addOutput(RESTAPIOutput, "The URL of the REST API", gatewayURL(RESTAPIID, "/"+s.service.Stage))
}

// addRESTPath adds a resource for each level of a path, and returns the last one's id.
func (s *stack) addRESTPath(segments []string) expression {
	var parent expression = getAtt{[2]string{RESTAPIID, "RootResourceId"}}
	for i, segment := range segments {
		id := config.RESTResourceID(segments[:i+1])
		s.addResource(id, resource{Type: "AWS::ApiGateway::Resource", Properties: restResourceProperties{ref{RESTAPIID}, parent, segment}})
		parent = ref{id}
	}
	return parent
}

// instanceDeployment matches ApiGatewayDeployment${sls:instanceId}, the id that Serverless Framework gives the deployment.
var instanceDeployment = regexp.MustCompile(RESTDeploymentPrefix + `\d{13}\b`)

// restDeploymentID changes with the API, since only a new deployment publishes
// a change. Otherwise it stays, so that a deploy with nothing to do is skipped.
func (s *stack) restDeploymentID() string {
	written := &jsontree.Map{}
	written.Merge(s.service.Resources)
	written.Merge(s.service.Extensions)
	if id := instanceDeployment.Find(jsontree.JSON(written)); id != nil {
		return string(id)
	}
	parts := &jsontree.Map{}
	for _, resources := range []*jsontree.Map{&s.resources, s.service.Resources.Map(resourcesKey)} {
		for id := range resources.All() {
			r := s.asCustomized(id)
			if kind, _ := r.Get("Type").(string); strings.HasPrefix(kind, "AWS::ApiGateway::") {
				parts.Set(id, r)
			}
		}
	}
	// A renamed function has a new ARN, which the methods do not show.
	for _, f := range s.service.Functions {
		parts.Set(FunctionID(&f), s.asCustomized(FunctionID(&f)).Map("Properties").Get("FunctionName"))
	}
	return RESTDeploymentPrefix + digest(parts)
}

func (s *stack) addHTTPAPI() {
	if !slices.ContainsFunc(s.service.Functions, func(f config.Function) bool { return len(f.HTTPAPI) > 0 }) {
		return
	}
	api := ref{HTTPAPIID}
	s.addResource(HTTPAPIID, resource{Type: "AWS::ApiGatewayV2::Api", Properties: httpAPIProperties{s.service.Stage + "-" + s.service.Name, "HTTP"}})
	s.addResource("HttpApiStage", resource{Type: "AWS::ApiGatewayV2::Stage", Properties: httpStageProperties{api, DefaultRoute, true}})
	for i := range s.service.Functions {
		f := &s.service.Functions[i]
		if len(f.HTTPAPI) == 0 {
			continue
		}
		s.addPermission(f, "HttpApi", gatewayPermission(HTTPAPIID, "/*"))
		integration := "HttpApiIntegration" + f.LogicalID
		s.addResource(integration, resource{
			Type: "AWS::ApiGatewayV2::Integration", Properties: httpIntegrationProperties{api, arnOf(FunctionID(f)), "AWS_PROXY", "2.0"},
		})
		for _, route := range f.HTTPAPI {
			key := DefaultRoute
			if route.Method != "" {
				key = route.Method + " " + route.Path()
			}
			s.addResource(route.HTTPAPIID(), resource{Type: TypeHTTPAPIRoute, Properties: httpRouteProperties{api, key, sub{"integrations/${" + integration + "}"}}})
		}
	}
	s.addOutput("HttpApiId", "The id of the HTTP API", api)
	s.addOutput(HTTPAPIOutput, "The URL of the HTTP API", gatewayURL(HTTPAPIID, ""))
}

func gatewayPermission(apiID, routes string) permissionProperties {
	return permissionProperties{
		Action: "lambda:InvokeFunction", Principal: "apigateway.amazonaws.com",
		SourceArn: sub{"arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${" + apiID + "}" + routes},
	}
}

func gatewayURL(apiID, path string) sub {
	return sub{"https://${" + apiID + "}.execute-api.${AWS::Region}.${AWS::URLSuffix}" + path}
}
