package api

import (
	"net/http"
	"slices"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
)

// ownRoutes are sandpit's additions to the API, under dev and serve alike.
func (s *server) ownRoutes() []route {
	const stage = "/services/{service}/stages/{stage}"
	const microVM = "/microvms/{microvm}"
	return []route{
		{Operation: own("GetStage", http.MethodGet, wire.Prefix+stage), serve: replying(s.getStage), limitedKeys: true},
		{Operation: own("PlanDeployment", http.MethodPost, wire.Prefix+stage+"/plans"), serve: replying(s.planDeployment)},
		{Operation: own("Deploy", http.MethodPost, wire.Prefix+stage+"/images"), serve: replying(s.deploy), streamed: true, audited: true},
		{Operation: own("CancelBuild", http.MethodPost, wire.Prefix+"/images/{image}/versions/{version}/cancel"), serve: replying(s.cancelBuild), audited: true},
		{Operation: own("GetLogs", http.MethodGet, wire.Prefix+"/images/{image}/logs"), serve: replying(s.getLogs), limitedKeys: true},
		{Operation: own("ListImages", http.MethodGet, wire.Prefix+"/images"), serve: replying(s.listOwnImages), limitedKeys: true},
		{Operation: own(control.OpRemoveImage, http.MethodDelete, wire.Prefix+"/images/{image}"), serve: replying(s.removeImage), limitedKeys: true, audited: true},
		{Operation: own("GetUsage", http.MethodGet, wire.Prefix+"/usage"), serve: replying(s.getUsage), limitedKeys: true},
		{Operation: own("LaunchMicrovm", http.MethodPost, wire.Prefix+"/microvms"), serve: replying(s.launchWorkspace), limitedKeys: true, audited: true},
		{Operation: own("SearchMicrovms", http.MethodGet, wire.Prefix+"/microvms"), serve: replying(s.search), limitedKeys: true},
		{Operation: own("DescribeMicrovm", http.MethodGet, wire.Prefix+microVM), serve: replying(s.describe), limitedKeys: true},
		{Operation: own(control.OpExtend, http.MethodPost, wire.Prefix+microVM+"/deadline"), serve: replying(s.extend), limitedKeys: true, audited: true},
		{Operation: own(control.OpFork, http.MethodPost, wire.Prefix+microVM+"/forks"), serve: replying(s.fork), limitedKeys: true, audited: true},
		{Operation: own(control.OpSave, http.MethodPost, wire.Prefix+microVM+"/saves"), serve: replying(s.save), limitedKeys: true, audited: true},
	}
}

// awsOperations serve the operations of AWS's model, which has their methods and paths.
func (s *server) awsOperations() map[string]operation {
	return map[string]operation{
		"CreateMicrovmImage":              typed(s.createImage),
		"UpdateMicrovmImage":              typed(s.updateImage),
		"GetMicrovmImage":                 typed(s.getImage),
		"ListMicrovmImages":               typed(s.listImages),
		"DeleteMicrovmImage":              typed(s.deleteImage),
		"GetMicrovmImageVersion":          typed(s.getVersion),
		"ListMicrovmImageVersions":        typed(s.listVersions),
		"UpdateMicrovmImageVersion":       typed(s.updateVersion),
		"DeleteMicrovmImageVersion":       typed(s.deleteVersion),
		"ListMicrovmImageBuilds":          typed(s.listBuilds),
		"GetMicrovmImageBuild":            typed(s.getBuild),
		"ListManagedMicrovmImages":        typed(listManagedImages),
		"ListManagedMicrovmImageVersions": typed(listManagedVersions),

		"RunMicrovm":                  typed(s.runMicroVM),
		"GetMicrovm":                  typed(s.getMicroVM),
		"ListMicrovms":                typed(s.listMicroVMs),
		"SuspendMicrovm":              typed(s.suspendMicroVM),
		"ResumeMicrovm":               typed(s.resumeMicroVM),
		"TerminateMicrovm":            typed(s.terminateMicroVM),
		"CreateMicrovmAuthToken":      typed(s.createAuthToken),
		"CreateMicrovmShellAuthToken": typed(s.createShellToken),

		"ListTags":      typed(s.tags),
		"TagResource":   typed(s.tags),
		"UntagResource": typed(s.tags),

		"CreateNetworkConnector":       typed(s.createConnector),
		"GetNetworkConnector":          typed(s.getConnector),
		"ListNetworkConnectors":        typed(s.listConnectors),
		"ListNetworkConnectorVersions": typed(s.listConnectorVersions),
		"UpdateNetworkConnector":       typed(s.updateConnector),
		"DeleteNetworkConnector":       typed(s.deleteConnector),
	}
}

// limitedKeyOperations are all that a limited key may call of AWS's.
var limitedKeyOperations = []string{
	"RunMicrovm", "GetMicrovm", "ListMicrovms", "SuspendMicrovm", "ResumeMicrovm", "TerminateMicrovm",
	"CreateMicrovmAuthToken", "CreateMicrovmShellAuthToken",
	"GetMicrovmImage", "ListMicrovmImages", "GetMicrovmImageVersion", "ListMicrovmImageVersions",
}

func (s *server) awsRoutes() (routes []route) {
	served := s.awsOperations()
	for name, o := range model.Operations() {
		if name == "RunMicrovm" {
			o = o.WithMax("maximumDurationInSeconds", int64(s.Control.MaxLifetime.Seconds()))
		}
		routes = append(routes, route{Operation: o, serve: replying(served[name]), limitedKeys: slices.Contains(limitedKeyOperations, name), audited: o.Method != http.MethodGet})
	}
	return routes
}

// own describes a route that AWS does not have.
func own(name, method, path string) *model.Operation {
	return &model.Operation{Name: name, Method: method, Path: path, Status: http.StatusOK}
}

// replying sends an operation's output as JSON.
func replying(serve operation) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, c call) error {
		output, err := serve(c)
		if err == nil {
			writeJSON(w, c.operation.Status, output)
		}
		return err
	}
}

func unknownOperation(w http.ResponseWriter, c call) error {
	apiError{http.StatusNotFound, "UnknownOperationException", messageBody{nullable("No operation is served at " + c.request.Method + " " + c.request.URL.Path)}}.write(w)
	return nil
}
