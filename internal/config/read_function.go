package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	defaultRuntime         = "nodejs20.x"
	defaultFunctionMemory  = 1024
	defaultFunctionSeconds = 6

	// Lambda's and IAM's limits.
	minFunctionMemory  = 128
	maxFunctionMemory  = 10240
	maxFunctionSeconds = 900
	maxRoleName        = 64
)

var (
	functionKeys = strings.Fields(`
		handler runtime name description architecture memorySize timeout reservedConcurrency environment tags
		role vpc logRetentionInDays versionFunction package events url`)
	// unsupportedProviderKeys change how Serverless Framework deploys functions, and sandpit does not implement them.
	unsupportedProviderKeys = strings.Fields(`
		runtimeManagement layers kmsKeyArn tracing logs logDataProtectionPolicy ecr s3 alb cloudFront eventBridge
		httpApi domain domains apiGateway apiKeys usagePlan resourcePolicy
		websocketsApiName websocketsApiRouteSelectionExpression websocketsDescription websocket`)
	// olderRoleKeys maps the provider's keys to those that replaced them.
	olderRoleKeys = map[string]string{
		"role": "iam.role", "iamRoleStatements": "iam.role.statements",
		"iamManagedPolicies": "iam.role.managedPolicies", "rolePermissionsBoundary": "iam.role.permissionsBoundary",
	}
	// https://docs.aws.amazon.com/lambda/latest/dg/configuration-envvars.html#configuration-envvars-runtime
	reservedVariables = strings.Fields(`
		AWS_DEFAULT_REGION AWS_REGION AWS_EXECUTION_ENV AWS_LAMBDA_FUNCTION_NAME AWS_LAMBDA_FUNCTION_MEMORY_SIZE
		AWS_LAMBDA_FUNCTION_VERSION AWS_LAMBDA_INITIALIZATION_TYPE AWS_LAMBDA_LOG_GROUP_NAME AWS_LAMBDA_LOG_STREAM_NAME
		AWS_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_LAMBDA_RUNTIME_API
		LAMBDA_TASK_ROOT LAMBDA_RUNTIME_DIR`)

	functionKey      = regexp.MustCompile(`^[a-zA-Z0-9][\w-]*$`)
	functionName     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,64}$`) })
	functionVariable = regexp.MustCompile(`^[a-zA-Z]\w+$`)
	runtimeName      = regexp.MustCompile(`^(nodejs\d+\.x|(python|ruby)\d+\.\d+|(java|dotnet)\d[\w.]*|provided(\.\w+)?)$`)
	resourceID       = regexp.MustCompile(`^[A-Za-z0-9]+$`)
)

// readFunctions refuses unknown keys whatever configValidationMode says. Skipping one could delete live resources from a
// stack that Serverless Framework deployed.
func (l *loader) readFunctions(service *Service, top setting) {
	functions, provider := top.get("functions"), top.get("provider")
	namesOnly := len(l.options.Only) > 0
	for _, name := range functions.keys() {
		function := Function{Name: name, LogicalID: logicalIDPart(name)}
		if !namesOnly {
			l.readFunction(service, &function, functions.get(name), top)
		}
		service.Functions = append(service.Functions, function)
	}
	if len(service.Functions) > 0 && !namesOnly {
		service.FunctionSettings = readFunctionSettings(service, provider, top.get("package"))
	}
}

// warnOfFunctions tells the user that a local run ignores functions.
func warnOfFunctions(top setting) {
	if top.has("functions") && !top.value.child("functions").isEmptyCollection() {
		top.key("functions").warn("they are deployed, but not run locally; only sandboxes are")
	}
}

func readFunctionSettings(service *Service, provider, packaging setting) FunctionSettings {
	for _, key := range provider.keys() {
		if newer, isOlder := olderRoleKeys[key]; isOlder && provider.has(key) {
			provider.key(key).refuse("sandpit does not support this older key; move its value to provider.%s", newer)
		} else if slices.Contains(unsupportedProviderKeys, key) && provider.has(key) {
			provider.key(key).refuse("sandpit does not support this for functions; %s", unsupportedAdvice)
		}
	}
	for _, key := range []string{"include", "exclude"} {
		// Ignoring these keys would upload the files that they exclude.
		if packaging.has(key) {
			packaging.key(key).refuse(`sandpit does not support this older key; move its entries to package.patterns, with "!" before those to exclude`)
		}
	}
	settings := FunctionSettings{
		RoleName:            service.Name + "-" + service.Stage + "-" + service.Region + "-lambdaRole",
		RESTName:            cmp.Or(provider.get("apiName").optionalText(), service.Stage+"-"+service.Name),
		RESTEndpointType:    cmp.Or(provider.get("endpointType").oneOf("EDGE", "REGIONAL"), "EDGE"),
		KeepDevDependencies: !packaging.get("excludeDevDependencies").boolean(true),
	}
	role := provider.get("iam").allowSupported("role", "deploymentRole").get("role")
	if role.isPlainMapping() {
		role.allowSupported("name", "statements", "managedPolicies", "permissionsBoundary")
		settings.Role = readRoleAdditions(role)
		settings.RoleName = cmp.Or(role.get("name").matching(notEmpty, "a role's name"), settings.RoleName)
	}
	if len(settings.RoleName) > maxRoleName && slices.ContainsFunc(service.Functions, func(f Function) bool { return f.Role == nil }) {
		role.get("name").refuse("the functions' role would be called %q, which is over IAM's limit of %d characters; set a shorter name",
			truncate(settings.RoleName), maxRoleName)
	}
	return settings
}

func (l *loader) readFunction(service *Service, f *Function, s, top setting) {
	if !functionKey.MatchString(f.Name) {
		s.refuse(`a function's name must be letters, digits, "-" and "_", and start with a letter or digit`)
	}
	if s.value.kind != mappingKind {
		s.required().expected(`a mapping of settings, such as "handler: ./launcher"`)
		return
	}
	s.allowSupported(functionKeys...)
	provider := top.get("provider")
	inherited := func(key string) setting {
		if own := s.get(key); !own.absent() {
			return own
		}
		return provider.get(key)
	}

	f.DeployedName = readFunctionName(s.get("name"), service.Name+"-"+service.Stage+"-"+f.Name)
	f.Description = s.get("description").textOrIntrinsic()
	runtime := inherited("runtime")
	f.Runtime = cmp.Or(runtime.matching(runtimeName, "a Lambda runtime, such as nodejs24.x, or provided.al2023 for Go"),
		truncate(runtime.value.text), defaultRuntime)
	l.readCode(f, s, top.get("package"), service.Dir)

	f.Architecture = cmp.Or(Architecture(inherited("architecture").oneOf(string(ARM64), string(X8664))), X8664)
	f.MemorySize = inherited("memorySize").integerBetween("a whole number of MB", minFunctionMemory, maxFunctionMemory, defaultFunctionMemory)
	f.TimeoutSeconds = inherited("timeout").integer("a whole number of seconds", maxFunctionSeconds, defaultFunctionSeconds)
	if reserved := s.get("reservedConcurrency"); reserved.given() {
		f.ReservedConcurrency = new(reserved.integerBetween("a whole number", 0, maxCount, 0))
	}
	f.Environment = overlay(provider.get("environment").pairs(checkFunctionVariable), s.get("environment").pairs(checkFunctionVariable))
	f.Tags = overlay(provider.get("tags").pairs(checkTag), s.get("tags").pairs(checkTag))
	f.LogRetentionDays = inherited("logRetentionInDays").integerAmong(retentionDays, "days", 0)
	f.Versioned = s.get("versionFunction").boolean(provider.get("versionFunctions").boolean(true))

	// Here null is a value: it takes the function out of the provider's VPC.
	if _, own := s.value.fields["vpc"]; own {
		f.VPC = readFunctionVPC(s.get("vpc"))
	} else {
		f.VPC = readFunctionVPC(provider.get("vpc"))
	}
	f.Role = readExistingRole(s.get("role"))
	if f.Role == nil {
		if shared := provider.get("iam").get("role"); !shared.isPlainMapping() {
			f.Role = readExistingRole(shared)
		}
	}
	l.readEvents(f, s.get("events"))
	f.URL = readFunctionURL(s.get("url"))
	l.claimFunctionIDs(service, f, s)
}

func readFunctionName(s setting, generated string) string {
	if !s.absent() {
		return s.matching(functionName(), `at most 64 letters, digits, "-" and "_"`)
	}
	if len(generated) > maxImageName {
		s.refuse("missing, and %q is over Lambda's limit of 64 characters; set a shorter name", truncate(generated))
	}
	return generated
}

func (l *loader) claimFunctionIDs(service *Service, f *Function, s setting) {
	if claimed := l.claim(s, "CloudFormation id", f.LogicalID+"LambdaFunction"); !claimed || f.DeployedName == "" {
		return
	}
	l.claim(s, "log group", "/aws/lambda/"+f.DeployedName)
	for _, sandbox := range service.Sandboxes {
		if sandbox.LogicalID == f.LogicalID && sandbox.Observability.Logs.Enabled {
			s.refuse("its CloudFormation id %sLogGroup is also that of %s; rename one of the two", truncate(f.LogicalID), childPath("sandboxes", sandbox.Name))
		}
	}
}

// readExistingRole reads an ARN, or the logical id of a role in the template.
func readExistingRole(s setting) *Value {
	if s.value.isScalar() && resourceID.MatchString(s.value.text) {
		return &Value{Intrinsic: fmt.Appendf(nil, `{"Fn::GetAtt":[%q,"Arn"]}`, s.value.text)}
	}
	return readARN(s, roleARN, `a role's ARN, or the logical id of one under "resources"`)
}

func readFunctionVPC(s setting) *VPC {
	if enabled, isBool := parseBool(s.value.text); !s.given() || (isBool && !enabled) {
		return nil
	}
	s.allowSupported("subnetIds", "securityGroupIds")
	return &VPC{SubnetIDs: readIDs(s.get("subnetIds"), "subnet"), SecurityGroupIDs: readIDs(s.get("securityGroupIds"), "security group")}
}

func checkFunctionVariable(pair Pair) string {
	switch {
	case slices.Contains(reservedVariables, pair.Key):
		return "Lambda sets this variable for a function; remove it or use another name"
	case !functionVariable.MatchString(pair.Key):
		return `the name of a function's variable must be two or more letters, digits and "_", and start with a letter`
	}
	return ""
}

const unsupportedAdvice = `remove it, write what it does under "resources", or deploy this service with Serverless Framework`

// allowSupported is like allow, but its message says that sandpit does not support the key. Serverless Framework may.
func (s setting) allowSupported(supported ...string) setting {
	for _, key := range s.keys() {
		if !slices.Contains(supported, key) && s.has(key) && !s.loader.report.full(s.severity) {
			if near := nearest(key, supported); near != "" {
				s.key(key).refuse("sandpit does not support this key; did you mean %q?", near)
			} else {
				s.key(key).refuse("sandpit does not support this key, only %s; %s", quotedList(supported, "and"), unsupportedAdvice)
			}
		}
	}
	return s
}
