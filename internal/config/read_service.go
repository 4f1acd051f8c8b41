package config

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	defaultStage  = "dev"
	defaultRegion = "us-east-1"
)

var (
	servicePattern = regexp.MustCompile(`^[a-zA-Z][0-9a-zA-Z-]+$`)
	stagePattern   = regexp.MustCompile(`^[a-zA-Z0-9-]+$`)
	regionPattern  = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)
	// singleMajor matches the version ranges that allow one major version only.
	singleMajor = regexp.MustCompile(`^[\^~=v ]*(\d+)(\.[\w.*-]*)?$`)
)

// The keys of Serverless Framework 4. Many are not read here, and are listed so
// that a typo can be told from a key meant for functions.
var (
	serviceKeys = strings.Fields(`
		service provider sandboxes frameworkVersion configValidationMode useDotenv custom stages params
		resources package functions layers webApps org app licenseKey dashboard console outputs state plugins build
		disabledDeprecations deprecationNotificationMode`)
	packageKeys  = strings.Fields(`path patterns individually artifact excludeDevDependencies`)
	providerKeys = strings.Fields(`
		name stage region profile environment tags iam vpc logRetentionInDays
		stackName stackTags stackParameters stackPolicy notificationArns rollbackConfiguration disableRollback
		deploymentBucket deploymentPrefix deploymentMethod enableLegacyDeploymentBucket cfnRole resolver
		runtime runtimeManagement architecture memorySize timeout layers kmsKeyArn tracing versionFunctions
		logs logDataProtectionPolicy ecr s3 alb cloudFront eventBridge httpApi domain domains
		apiGateway apiName apiKeys usagePlan resourcePolicy endpointType websocketsApiName
		websocketsApiRouteSelectionExpression websocketsDescription websocket lambdaHashingVersion
		role iamRoleStatements iamManagedPolicies rolePermissionsBoundary`)
)

// readService reads settings in dependency order: the stage, dotenv files, the region, and then the rest.
func (l *loader) readService(file string, top setting) *Service {
	service := &Service{File: file, Dir: filepath.Dir(file)}
	provider := top.get("provider")

	stage := l.flagOr("--stage", l.options.Stage, provider, "stage")
	service.Stage = cmp.Or(stage.matching(stagePattern, "a stage name of letters, digits and hyphens"), defaultStage)
	l.variables.stage = service.Stage

	useDotenv := top.get("useDotenv")
	if enabled, isBool := parseBool(useDotenv.value.text); enabled || !isBool {
		service.UseDotenv, service.Dotenv = useDotenv.given(), l.readDotenv(useDotenv, service.Stage)
	}
	l.variables.dotenv = service.Dotenv

	service.Region = l.readRegion(provider)
	l.variables.region = service.Region

	service.Profile, _ = l.flagOr("--aws-profile", l.options.Profile, provider, "profile").text()
	service.Name = l.readName(top, service.Dir)
	l.variables.session = new(service.Session())
	service.StackName = readStackName(service, provider)

	outside, inside := readValidationMode(top.get("configValidationMode"))
	checkKeys(top, serviceKeys, outside)
	checkKeys(provider, providerKeys, outside)
	l.checkProviderName(provider)
	checkCompatibility(top)

	packaging := top.get("package")
	service.PackagePatterns = readPatterns(packaging.get("patterns"))
	if path := packaging.onlyForAWS().get("path").optionalText(); path != "" {
		service.PackageDir = absolute(service.Dir, path)
	}
	packaging.withSeverity(outside).allow(packageKeys...)

	if !l.options.Local {
		service.Deployment = l.readDeployment(provider, service.Stage, outside)
		service.Prune = readPrune(top.get("custom").get("prune"), outside)
		service.Resources, service.Extensions = readResources(top.get("resources"))
		if !l.printing {
			refuseUndeployable(top)
		}
	}
	sandboxes := top.get("sandboxes")
	if l.options.Local && (sandboxes.absent() || sandboxes.value.isEmptyCollection()) {
		sandboxes.refuse("there is nothing to run; add a sandbox:\n\n%s", example)
	}
	for _, name := range sandboxes.keys() {
		sandboxes.notNeeded = !l.selected(name)
		entry := sandboxes.get(name).withSeverity(inside)
		service.Sandboxes = append(service.Sandboxes, l.readSandbox(service, name, entry, provider))
	}
	if l.options.Local {
		warnOfFunctions(top)
	} else if !l.printing {
		l.readFunctions(service, top)
	}
	return service
}

// mayDeploy reports whether the file must have the keys that only a deployment needs.
func (l *loader) mayDeploy() bool { return !l.options.Local && !l.printing }

func (l *loader) selected(sandbox string) bool {
	return len(l.options.Only) == 0 || slices.Contains(l.options.Only, sandbox)
}

func (l *loader) readRegion(provider setting) string {
	const description = "a region such as " + defaultRegion
	region := l.flagOr("--region", l.options.Region, provider, "region")
	if fromEnv, _ := l.variables.env("AWS_REGION"); region.absent() && fromEnv != "" {
		// It may be set for some other service, such as an S3 clone.
		region = setting{loader: l, value: literalNode(fromEnv), path: "AWS_REGION"}
		if l.options.Local {
			region.severity = warning
		}
	}
	return cmp.Or(region.matching(regionPattern, description), defaultRegion)
}

func (l *loader) readName(top setting, dir string) string {
	name := top.get("service")
	if !name.absent() {
		return name.matching(servicePattern, "a name of two or more letters, digits and hyphens that starts with a letter")
	}
	fromDir := serviceNameFor(filepath.Base(dir))
	if l.mayDeploy() {
		name.refuse(`missing; add "service: %s"`, fromDir)
		return fromDir
	}
	l.variables.defaultName = fromDir
	return fromDir
}

// readValidationMode returns the severity of mistakes outside and inside "sandboxes".
func readValidationMode(s setting) (outside, inside severity) {
	switch s.oneOf("error", "warn", "off") {
	case "error":
		return fatal, fatal
	case "warn":
		return warning, warning
	case "off":
		return silent, silent
	default:
		// Plugins add keys of their own, but none adds to a sandbox.
		return warning, fatal
	}
}

// checkKeys reports unknown keys. It allows those that start with "x-", which by convention hold YAML anchors.
func checkKeys(s setting, known []string, level severity) {
	for _, key := range s.keys() {
		if slices.Contains(known, key) || strings.HasPrefix(key, "x-") || s.loader.report.full(level) {
			continue
		}
		unknown := s.key(key).withSeverity(level)
		if near := nearest(key, known); near != "" {
			unknown.refuse("unknown key; did you mean %q?", near)
		} else {
			unknown.refuse(`unknown key; check its indentation, or move it under "custom"`)
		}
	}
}

func (l *loader) checkProviderName(provider setting) {
	name := provider.get("name")
	if name.absent() && l.mayDeploy() {
		name.refuse(`missing; add "provider: { name: aws }"`)
	}
	name.oneOf("aws")
}

// checkCompatibility reports the settings that Serverless Framework treats differently.
func checkCompatibility(top setting) {
	version := top.get("frameworkVersion")
	if text, ok := version.text(); ok {
		if match := singleMajor.FindStringSubmatch(text); match != nil && match[1] != "4" {
			version.expected("a range that allows version 4, which introduced sandboxes")
		}
	}
	if top.has("stages") && top.has("params") {
		top.key("params").refuse(`cannot be used together with "stages"; move these values to stages.<stage>.params`)
	}
	if plugins := top.value.child("plugins"); top.has("plugins") && (plugins.kind != listKind || len(plugins.items) > 0) {
		top.key("plugins").warn("sandpit runs no plugins, so whatever they would change is left as written")
	}
	if top.has("build") {
		top.key("build").warn("sandpit does not bundle code, so this has no effect; build in the Dockerfile instead")
	}
}
