package template

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

const functionRoleID = "IamRoleLambdaExecution"

// FunctionZip identifies the code of one or more functions.
type FunctionZip struct {
	Name string // what its key begins with
	Hash string // SHA-256, in hex
}

// FunctionPrefix returns what the S3 keys of a stage's function zips begin with. It ends in a slash.
func FunctionPrefix(service *config.Service) string { return StagePrefix(service) + "functions/" }

// Key returns the zip's S3 key. The same code keeps the same key, and so changes nothing in the stack.
func (z FunctionZip) Key(service *config.Service) string {
	return FunctionPrefix(service) + z.Name + "-" + z.Hash + ".zip"
}

// FunctionID returns the logical id of a function.
func FunctionID(f *config.Function) string { return f.LogicalID + "LambdaFunction" }

// FunctionURLID returns the logical id of a function's URL, which is also the key of its output.
func FunctionURLID(f *config.Function) string { return f.LogicalID + "LambdaFunctionUrl" }

type functionProperties struct {
	FunctionName                 string
	Description                  expression `json:",omitempty"`
	Code                         functionCode
	Handler, Runtime             string
	Architectures                []config.Architecture
	MemorySize, Timeout          int
	ReservedConcurrentExecutions *int `json:",omitempty"`
	Role                         expression
	Environment                  *functionEnvironment `json:",omitempty"`
	VpcConfig                    *functionVPC         `json:",omitempty"`
	Tags                         []pair               `json:",omitempty"`
}

type functionCode struct {
	S3Bucket expression
	S3Key    string
}

type functionEnvironment struct {
	Variables map[string]expression
}

type functionVPC struct {
	SubnetIDs        expression `json:"SubnetIds"`
	SecurityGroupIDs expression `json:"SecurityGroupIds"`
}

type versionProperties struct {
	FunctionName ref
	CodeSha256   string
}

type urlProperties struct {
	TargetFunctionArn getAtt
	AuthType          string
	InvokeMode        string `json:",omitempty"`
}

type permissionProperties struct {
	FunctionName          getAtt
	Action, Principal     string
	SourceArn             expression `json:",omitempty"`
	FunctionURLAuthType   string     `json:"FunctionUrlAuthType,omitempty"`
	InvokedViaFunctionURL bool       `json:"InvokedViaFunctionUrl,omitempty"`
}

func (s *stack) addFunctions() {
	s.addFunctionRole()
	for i := range s.service.Functions {
		s.addFunction(&s.service.Functions[i])
	}
	s.addRESTAPI()
	s.addHTTPAPI()
}

func functionLogGroup(name string) string { return "/aws/lambda/" + name }

// addFunctionRole adds the role of the functions that name none, if there are any.
func (s *stack) addFunctionRole() {
	prefix := s.service.Name + "-" + s.service.Stage
	var groups, streams []sub
	var inVPC bool
	for _, f := range s.service.Functions {
		if f.Role != nil {
			continue
		}
		name := f.DeployedName
		if strings.HasPrefix(name, prefix) {
			name = prefix + "*"
		}
		if group := "log-group:" + functionLogGroup(name); !slices.Contains(groups, ownARN("logs", group+":*")) {
			groups, streams = append(groups, ownARN("logs", group+":*")), append(streams, ownARN("logs", group+":*:*"))
		}
		inVPC = inVPC || f.VPC != nil
	}
	if len(groups) == 0 {
		return
	}

	settings := s.service.FunctionSettings
	statements := []expression{
		allow(groups, "logs:CreateLogStream", "logs:CreateLogGroup", "logs:TagResource"),
		allow(streams, "logs:PutLogEvents"),
	}
	if inVPC {
		// Lambda makes the function's network interfaces with this role.
		statements = append(statements, allow("*", "ec2:CreateNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets",
			"ec2:DeleteNetworkInterface", "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses"))
	}
	role := roleProperties{
		RoleName: settings.RoleName, Path: "/",
		AssumeRolePolicyDocument: newPolicy(trust("lambda.amazonaws.com", nil)),
		Policies:                 []inlinePolicy{{prefix + "-lambda", newPolicy(append(statements, expressions(settings.Role.Statements)...)...)}},
		ManagedPolicyArns:        listOf(settings.Role.ManagedPolicies),
	}
	if boundary := settings.Role.PermissionsBoundary; boundary != nil {
		role.PermissionsBoundary = valueOf(*boundary)
	}
	s.addResource(functionRoleID, resource{Type: TypeRole, Properties: role})
}

func (s *stack) addFunction(f *config.Function) {
	logGroup := f.LogicalID + "LogGroup"
	s.addResource(logGroup, resource{Type: TypeLogGroup, Properties: logGroupProperties{
		LogGroupName: functionLogGroup(f.DeployedName), RetentionInDays: f.LogRetentionDays,
	}})

	function := functionProperties{
		FunctionName: f.DeployedName, Handler: f.Handler, Runtime: f.Runtime,
		Code:          functionCode{s.inputs.Bucket, s.inputs.FunctionZips[f.Name].Key(s.service)},
		Architectures: []config.Architecture{f.Architecture},
		MemorySize:    f.MemorySize, Timeout: f.TimeoutSeconds, ReservedConcurrentExecutions: f.ReservedConcurrency,
		Role: arnOf(functionRoleID), Tags: pairsOf(f.Tags),
	}
	if s.inputs.BucketInStack {
		function.Code.S3Bucket = ref{BucketID}
	}
	if f.Description != nil {
		function.Description = valueOf(*f.Description)
	}
	if f.Role != nil {
		function.Role = valueOf(*f.Role)
	}
	if len(f.Environment) > 0 {
		function.Environment = &functionEnvironment{map[string]expression{}}
		for _, variable := range f.Environment {
			function.Environment.Variables[variable.Key] = valueOf(variable.Value)
		}
	}
	if f.VPC != nil {
		function.VpcConfig = &functionVPC{listOf(f.VPC.SubnetIDs), listOf(f.VPC.SecurityGroupIDs)}
	}
	s.addResource(FunctionID(f), resource{Type: "AWS::Lambda::Function", Properties: function, DependsOn: []string{logGroup}})
	if f.Versioned {
		s.addVersion(f)
	}
	if f.URL != nil {
		s.addURL(f)
	}
}

// addVersion gives the version an id that changes exactly when the function does,
// since CloudFormation fails to publish one that would be the same as the last.
func (s *stack) addVersion(f *config.Function) {
	zip := s.inputs.FunctionZips[f.Name]
	sum, err := hex.DecodeString(zip.Hash)
	s.err = errors.Join(s.err, err)

	versioned := &jsontree.Map{}
	versioned.Merge(s.asCustomized(FunctionID(f)).Map("Properties"))
	versioned.Delete("Tags")
	versioned.Delete("ReservedConcurrentExecutions")
	versioned.Set("Code", zip.Hash)

	id := f.LogicalID + "LambdaVersion" + digest(versioned)
	s.addResource(id, resource{
		Type: "AWS::Lambda::Version", DeletionPolicy: "Retain",
		Properties: versionProperties{ref{FunctionID(f)}, base64.StdEncoding.EncodeToString(sum)},
	})
	s.addOutput(FunctionID(f)+"QualifiedArn", "The current version of the function "+f.DeployedName, ref{id})
}

// asCustomized returns a copy of a resource, generated or the user's own, as [customize] will leave it.
func (s *stack) asCustomized(id string) *jsontree.Map {
	r := &jsontree.Map{}
	r.Merge(s.resources.Map(id))
	r.Merge(s.service.Resources.Map(resourcesKey).Map(id))
	extend(r, s.service.Extensions.Map(id))
	removeNulls(r)
	return r
}

// digest returns the end of a logical id that must change with value.
func digest(value jsontree.Value) string {
	sum := sha256.Sum256(jsontree.JSON(value))
	return hex.EncodeToString(sum[:8])
}

func (s *stack) addURL(f *config.Function) {
	url := urlProperties{TargetFunctionArn: arnOf(FunctionID(f)), AuthType: "NONE"}
	if f.URL.IAM {
		url.AuthType = "AWS_IAM"
	}
	if f.URL.Streaming {
		url.InvokeMode = "RESPONSE_STREAM"
	}
	id := FunctionURLID(f)
	s.addResource(id, resource{Type: "AWS::Lambda::Url", Properties: url})
	s.addOutput(id, "The URL of the function "+f.DeployedName, getAtt{[2]string{id, "FunctionUrl"}})
	if !f.URL.IAM {
		s.addPermission(f, "FnUrl", permissionProperties{Action: "lambda:InvokeFunctionUrl", Principal: "*", FunctionURLAuthType: "NONE"})
		s.addPermission(f, "FnUrlInvokeFunction", permissionProperties{Action: "lambda:InvokeFunction", Principal: "*", InvokedViaFunctionURL: true})
	}
}

// addPermission returns the permission's logical id.
func (s *stack) addPermission(f *config.Function, caller string, permission permissionProperties) string {
	id := f.LogicalID + "LambdaPermission" + caller
	permission.FunctionName = arnOf(FunctionID(f))
	s.addResource(id, resource{Type: "AWS::Lambda::Permission", Properties: permission})
	return id
}
