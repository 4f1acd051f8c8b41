package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

const (
	defaultPrefix          = "serverless"
	defaultKeptDeployments = 5
	legacyBucketVariable   = "ENABLE_LEGACY_DEPLOYMENT_BUCKET"

	// maxCount bounds the numbers that have no limit of their own.
	maxCount = 1_000_000
	// maxMonitoringMinutes is CloudFormation's limit.
	maxMonitoringMinutes = 180
)

var (
	stackNamePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9-]{0,127}$`) })
	bucketName       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`) })
	notEmpty         = regexp.MustCompile(`\S`)
	// literalARN is for the arguments of API calls, where dynamic references do not work.
	literalARN = regexp.MustCompile(`^arn:\S+$`)

	bucketKeys = strings.Fields(`
		name maxPreviousDeploymentArtifacts versioning tags blockPublicAccess skipPolicySetup
		serverSideEncryption sseKMSKeyId sseCustomerAlgorithim sseCustomerKey sseCustomerKeyMD5`)
	pruneKeys = []string{"automatic", "number", "includeArtifacts", "includeLayers"}
)

func readStackName(service *Service, provider setting) string {
	written := provider.get("stackName")
	if !written.absent() {
		return written.matching(stackNamePattern(), "a name of at most 128 letters, digits and hyphens that starts with a letter")
	}
	name := service.Name + "-" + service.Stage
	if service.Name != "" && !provider.loader.options.Local && !stackNamePattern().MatchString(name) {
		written.refuse("missing, and %q is longer than a stack's limit of 128 characters; set a shorter name", truncate(name))
	}
	return name
}

// readDeployment refuses a bad value whatever configValidationMode says, because ignoring one could deploy to another bucket
// or with other rights. Unknown keys, which a plugin may have added, get the severity unknown.
func (l *loader) readDeployment(provider setting, stage string, unknown severity) Deployment {
	role := provider.get("iam").get("deploymentRole")
	if role.absent() {
		role = provider.get("cfnRole")
	}
	d := Deployment{
		Bucket:          readBucket(provider.get("deploymentBucket"), unknown),
		Prefix:          cmp.Or(provider.get("deploymentPrefix").matching(notEmpty, "the start of S3 keys, such as "+defaultPrefix), defaultPrefix),
		ChangeSets:      provider.get("deploymentMethod").oneOf("direct", "changesets") == "changesets",
		RoleARN:         role.matching(literalARN, "a role's ARN"),
		StackTags:       readStackTags(provider.get("stackTags"), stage),
		Parameters:      readStackParameters(provider.get("stackParameters")),
		Rollback:        readRollback(provider.get("rollbackConfiguration")),
		DisableRollback: provider.get("disableRollback").boolean(false),
	}
	for _, topic := range provider.get("notificationArns").list() {
		d.NotificationARNs = append(d.NotificationARNs, topic.required().matching(literalARN, "an SNS topic's ARN"))
	}
	if statements := readStatements(provider.get("stackPolicy")); len(statements) > 0 {
		policy := &jsontree.Map{}
		policy.Set("Statement", statements)
		d.StackPolicy = jsontree.JSON(policy)
	}

	fromEnv, _ := l.variables.env(legacyBucketVariable)
	wanted, _ := parseBool(fromEnv)
	d.Bucket.InStack = provider.get("enableLegacyDeploymentBucket").boolean(false) || wanted
	return d
}

func readBucket(s setting, unknown severity) Bucket {
	name := s
	if s.isPlainMapping() {
		name = s.get("name")
		s.withSeverity(unknown).allow(bucketKeys...)
	}
	return Bucket{
		Name:            name.matching(bucketName(), "a bucket's name: 3 to 63 lower-case letters, digits, dots and hyphens"),
		KeptDeployments: s.get("maxPreviousDeploymentArtifacts").integerBetween("a whole number", 0, maxCount, defaultKeptDeployments),
		Versioning:      s.get("versioning").boolean(false),
		Encryption: Encryption{
			ServerSideEncryption: s.get("serverSideEncryption").oneOf("AES256", "aws:kms", "aws:kms:dsse"),
			KMSKeyID:             s.get("sseKMSKeyId").optionalText(),
			CustomerAlgorithm:    s.get("sseCustomerAlgorithim").optionalText(), // Serverless Framework's spelling
			CustomerKey:          s.get("sseCustomerKey").optionalText(),
			CustomerKeyMD5:       s.get("sseCustomerKeyMD5").optionalText(),
		},
		Tags:              s.get("tags").pairs(checkTag),
		BlockPublicAccess: s.get("blockPublicAccess").boolean(false),
		SkipPolicy:        s.get("skipPolicySetup").boolean(false),
	}
}

func readStackTags(s setting, stage string) []Tag {
	var tags []Tag
	for _, pair := range s.pairs(checkStackTag) {
		tags = append(tags, Tag{Key: pair.Key, Value: pair.Value.Text})
	}
	if slices.ContainsFunc(tags, func(tag Tag) bool { return strings.EqualFold(tag.Key, "stage") }) {
		return tags
	}
	return slices.Insert(tags, 0, Tag{Key: "STAGE", Value: stage})
}

func checkStackTag(tag Pair) string {
	if tag.Value.IsIntrinsic() {
		return "a stack's tags are not part of its template, so no CloudFormation function works here; write text or a ${...} variable"
	}
	return checkTag(tag)
}

func readStackParameters(s setting) []StackParameter {
	var parameters []StackParameter
	for _, item := range s.list() {
		item.allow("ParameterKey", "ParameterValue", "UsePreviousValue")
		parameter := StackParameter{
			Key:              item.get("ParameterKey").required().matching(notEmpty, "a parameter's name"),
			UsePreviousValue: item.get("UsePreviousValue").boolean(false),
		}
		if value := item.get("ParameterValue"); !parameter.UsePreviousValue {
			parameter.Value = value.required().optionalText()
		} else if value.given() {
			value.refuse("cannot be used together with UsePreviousValue; remove one of the two")
		}
		parameters = append(parameters, parameter)
	}
	return parameters
}

func readRollback(s setting) *Rollback {
	if !s.given() {
		return nil
	}
	s.allow("MonitoringTimeInMinutes", "RollbackTriggers")
	rollback := &Rollback{
		MonitoringMinutes: s.get("MonitoringTimeInMinutes").integerBetween("a whole number of minutes", 0, maxMonitoringMinutes, 0),
	}
	for _, item := range s.get("RollbackTriggers").list() {
		item.allow("Arn", "Type")
		rollback.Triggers = append(rollback.Triggers, RollbackTrigger{
			ARN:  item.get("Arn").required().matching(literalARN, "an alarm's ARN"),
			Type: item.get("Type").required().oneOf("AWS::CloudWatch::Alarm", "AWS::CloudWatch::CompositeAlarm"),
		})
	}
	return rollback
}

func readPrune(s setting, unknown severity) Prune {
	// "custom" is free-form, so a value of another kind is meant for some other tool.
	if s.value.kind != mappingKind {
		return Prune{}
	}
	s.withSeverity(unknown).allow(pruneKeys...)
	automatic, number := s.get("automatic"), s.get("number")
	prune := Prune{
		Automatic:        automatic.boolean(false),
		Number:           number.integerBetween("a whole number", 0, maxCount, 0),
		IncludeArtifacts: s.get("includeArtifacts").boolean(false),
	}
	if prune.Automatic && number.absent() {
		automatic.warn(`has no effect without "number"; set that to how many older versions to keep`)
		prune.Automatic = false
	}
	return prune
}

// refuseUndeployable refuses the top-level keys from which Serverless Framework makes resources, and sandpit makes none.
func refuseUndeployable(top setting) {
	for _, key := range []string{"layers", "webApps"} {
		// Only the key's presence matters, so its variables are not looked up on AWS.
		if s := top.withoutAWS().get(key); !s.absent() && !s.value.isEmptyCollection() {
			s.refuse("sandpit does not support %s, and to deploy without them would delete any that the stack has; "+
				"move them to a service of their own, or use Serverless Framework for this one", key)
		}
	}
}
