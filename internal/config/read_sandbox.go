package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/artifact"
)

const (
	defaultMemory   = 2048
	defaultHookPort = 9000

	maxPort               = 65535
	maxImageHookSeconds   = 3600
	maxRuntimeHookSeconds = 60
)

var (
	sandboxKeys = []string{
		"artifact", "image", "build", "command", "setuid", "minimumMemory", "description", "environment", "inheritEnvironment", "osCapabilities",
		"hooks", "egress", "vpc", "iam", "observability", "tags", "package", "architecture", "baseImageVersion", "execHelper",
	}
	memorySizes = []int{512, 1024, 2048, 4096, 8192}

	baseImageVersion = regexp.MustCompile(`^\d[\w.-]*$`)
)

func (l *loader) readSandbox(service *Service, name string, s, provider setting) Sandbox {
	sandbox := Sandbox{
		Name:        name,
		ImageName:   imageName(service.Name, name, service.Stage),
		LogicalID:   logicalID(name),
		Description: fmt.Sprintf("%s %s sandbox (sandpit)", service.Name, name),
	}
	if strings.TrimSpace(name) == "" {
		s.strict().refuse("a sandbox needs a name")
	}
	if s.given() && s.value.kind != mappingKind {
		s.strict().expected(`a mapping of settings, such as "artifact: ./app"`)
		return sandbox
	}
	s.allow(sandboxKeys...)

	building := !l.options.SkipArtifactCheck && l.selected(name)
	readSource(s.strict(), service.Dir, building, &sandbox)
	sandbox.Build = readBuild(s.strict(), service.Dir, building)
	packaging := s.get("package").allow("patterns")
	sandbox.HasPackage, sandbox.PackagePatterns = packaging.given(), readPatterns(packaging.get("patterns"))

	if description := s.get("description").textOrIntrinsic(); description != nil && description.IsIntrinsic() {
		sandbox.DescriptionIntrinsic = description.Intrinsic
	} else if description != nil {
		sandbox.Description = description.Text
	}
	sandbox.MinimumMemory = s.get("minimumMemory").strict().integerAmong(memorySizes, "MiB", defaultMemory)
	sandbox.Environment, sandbox.Inheritance = readEnvironment(s, provider)
	for _, capability := range s.get("osCapabilities").list() {
		if capability.oneOf("all") != "" {
			sandbox.AllCapabilities = true
		}
	}
	sandbox.Setuid = s.get("setuid").boolean(false)
	sandbox.Hooks = readHooks(s.get("hooks"))
	// Every hook but validate turns ready on.
	if sandbox.Build.NoApp && (sandbox.Hooks.Ready.Enabled || sandbox.Hooks.Validate.Enabled) {
		s.key("hooks").strict().refuse(`cannot be used together with "command: none", which runs no app to answer them; remove one of the two`)
	}
	sandbox.Egress = readEgress(s.get("egress").strict())

	s = s.onlyForAWS()
	sandbox.Architecture = cmp.Or(Architecture(s.get("architecture").oneOf(string(ARM64), string(X8664))), ARM64)
	sandbox.BaseImageVersion = s.get("baseImageVersion").matching(baseImageVersion, "a version of the base image, such as 3")
	sandbox.ExecHelper = s.get("execHelper").boolean(false)
	sandbox.VPC = readVPC(s.get("vpc"))
	sandbox.IAM = readIAM(s.get("iam"))
	sandbox.Observability = readObservability(s.get("observability"), &sandbox)
	sandbox.Tags = s.get("tags").pairs(checkTag)
	l.claimSandboxIDs(s, &sandbox)
	return sandbox
}

func (l *loader) claimSandboxIDs(s setting, sandbox *Sandbox) {
	// If the image ids collide, all the other ids do too, so one message is enough.
	const id = "CloudFormation id"
	if !l.claim(s, id, sandbox.LogicalID+"Image") {
		return
	}
	// Each sandbox creates its log group, and CloudFormation fails on one that exists.
	if logs := sandbox.Observability.Logs; logs.Enabled && !l.options.Local {
		l.claim(s, "log group", logs.LogGroup)
	}
	filters := s.get("observability").get("metrics").get("filters")
	for _, filter := range sandbox.Observability.Metrics.Filters {
		owner := s
		if filters.has(filter.Key) {
			owner = filters.key(filter.Key)
		}
		l.claim(owner, id, filter.LogicalID+"MetricFilter")
	}
}

func readPatterns(s setting) []string {
	var patterns []string
	for _, item := range s.list() {
		pattern, ok := item.required().text()
		if !ok {
			continue
		}
		if err := artifact.CheckPattern(pattern); err != nil {
			item.refuse("%v", err)
			continue
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func readHooks(s setting) Hooks {
	s.allow("port", "ready", "validate", "run", "resume", "suspend", "terminate")
	hooks := Hooks{
		Port:      s.get("port").integer("a port", maxPort, defaultHookPort),
		Ready:     readHook(s.get("ready"), maxImageHookSeconds),
		Validate:  readHook(s.get("validate"), maxImageHookSeconds),
		Run:       readHook(s.get("run"), maxRuntimeHookSeconds),
		Resume:    readHook(s.get("resume"), maxRuntimeHookSeconds),
		Suspend:   readHook(s.get("suspend"), maxRuntimeHookSeconds),
		Terminate: readHook(s.get("terminate"), maxRuntimeHookSeconds),
	}
	// AWS accepts runtime hooks only together with the ready hook.
	if hooks.Run.Enabled || hooks.Resume.Enabled || hooks.Suspend.Enabled || hooks.Terminate.Enabled {
		hooks.Ready.Enabled = true
	}
	return hooks
}

func readHook(s setting, maxSeconds int) Hook {
	return Hook{
		Enabled:        s.toggle(false, "timeout"),
		TimeoutSeconds: s.get("timeout").integer("a whole number of seconds", maxSeconds, 0),
	}
}
