package api

import (
	"net/http"
	"slices"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
)

// ownRoutes are sandpit's additions to the API, under dev and serve alike.
func (s *server) ownRoutes() []route {
	const stage = "/services/{service}/stages/{stage}"
	const microVM = "/microvms/{microvm}"
	forks := s.recallForks()
	return []route{
		{Operation: own("GetStage", http.MethodGet, wire.Prefix+stage), serve: replying(s.getStage), perImage: true},
		{Operation: own("PlanDeployment", http.MethodPost, wire.Prefix+stage+"/plans"), serve: replying(s.planDeployment)},
		{Operation: own("Deploy", http.MethodPost, wire.Prefix+stage+"/images"), serve: replying(s.deploy), streamed: true, audited: true},
		{Operation: own("CancelBuild", http.MethodPost, wire.Prefix+"/images/{image}/versions/{version}/cancel"), serve: replying(s.cancelBuild), audited: true},
		{Operation: own("GetLogs", http.MethodGet, wire.Prefix+"/images/{image}/logs"), serve: replying(s.getLogs), perImage: true},
		{Operation: own(forkOperation, http.MethodPost, wire.Prefix+microVM+"/forks"), serve: replying(s.forking(forks)), perImage: true, audited: true},
		{Operation: own("SaveMicrovm", http.MethodPost, wire.Prefix+microVM+"/saves"), serve: replying(s.save), perImage: true, audited: true},
	}
}

// perImageOperations are all that a limited key may call of AWS's.
var perImageOperations = []string{
	"RunMicrovm", "GetMicrovm", "ListMicrovms", "SuspendMicrovm", "ResumeMicrovm", "TerminateMicrovm",
	"CreateMicrovmAuthToken", "CreateMicrovmShellAuthToken",
	"GetMicrovmImage", "ListMicrovmImages", "GetMicrovmImageVersion", "ListMicrovmImageVersions",
}

func (s *server) awsRoutes() (routes []route) {
	served := s.operations()
	for name, o := range model.Operations() {
		if name == "RunMicrovm" {
			o = o.WithMax("maximumDurationInSeconds", int64(s.MaxLifetime.Seconds()))
		}
		routes = append(routes, route{Operation: o, serve: replying(served[name]), perImage: slices.Contains(perImageOperations, name), audited: o.Method != http.MethodGet})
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
