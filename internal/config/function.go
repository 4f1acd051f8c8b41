package config

import "github.com/sandpit/sandpit/internal/artifact"

// Function is one entry of "functions", with the provider's defaults applied.
type Function struct {
	Name      string // as written
	LogicalID string // what its CloudFormation resources' ids begin with

	// The rest is zero after a load with Only.
	DeployedName string
	Description  *Value
	Runtime      string
	Handler      string
	Code         FunctionCode

	Architecture        Architecture
	MemorySize          int // MB
	TimeoutSeconds      int
	ReservedConcurrency *int // nil for no reservation
	Environment, Tags   []Pair
	VPC                 *VPC   // nil without one
	Role                *Value // nil for the generated one that functions share
	LogRetentionDays    int    // zero keeps logs forever
	Versioned           bool   // each change publishes a version

	REST    []Route      // its "http" events
	HTTPAPI []Route      // its "httpApi" events
	URL     *FunctionURL // nil without one
}

// FunctionCode says where a function's zip comes from. With neither Zip nor
// GoDir, it is made of the service directory's files.
type FunctionCode struct {
	Zip   string // a prebuilt zip; absolute
	GoDir string // a main package to compile; absolute

	Individual bool     // it does not share the service's zip
	Patterns   []string // its own package.patterns; empty unless Individual
}

// FunctionSettings holds what a service's functions share.
type FunctionSettings struct {
	Role                Role   // additions to the generated role
	RoleName            string // of that role
	RESTName            string
	RESTEndpointType    string // EDGE or REGIONAL
	KeepDevDependencies bool
}

// AnyMethod is the method of a route that matches every method.
const AnyMethod = "ANY"

// Route is a method and path that API Gateway sends to a function. The zero value is an HTTP API's default route.
type Route struct {
	Method   string   // in upper case
	Segments []string // of the path; none for "/"
}

// FunctionURL is a function's own HTTPS endpoint.
type FunctionURL struct {
	IAM       bool // requests must be signed
	Streaming bool
}

// FunctionRules returns what decides the files of a function that is zipped from
// the service directory, for [artifact.SelectFunction].
func (s *Service) FunctionRules(function *Function) artifact.FunctionRules {
	return artifact.FunctionRules{
		ServiceDir: s.Dir, ConfigFile: s.File, KeepDevDependencies: s.FunctionSettings.KeepDevDependencies,
		ServicePatterns: s.PackagePatterns, Patterns: function.Code.Patterns,
	}
}
