package template

import (
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// ecrImage captures the account, region and repository of an image in a private ECR registry, under its IPv4 or dual-stack name.
var ecrImage = regexp.MustCompile(`^(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.` +
	`(?:amazonaws\.com(?:\.cn)?|amazonaws\.eu|on\.aws|on\.amazonwebservices\.com\.cn)(?::443)?/([a-z0-9._/-]+)(?:[:@]|$)`)

// allowPull is empty unless one of the images is in a private ECR registry.
func allowPull(images []string) []expression {
	var repositories []sub
	for _, image := range images {
		if match := ecrImage.FindStringSubmatch(image); match != nil {
			repository := sub{"arn:${AWS::Partition}:ecr:" + match[2] + ":" + match[1] + ":repository/" + match[3]}
			if !slices.Contains(repositories, repository) {
				repositories = append(repositories, repository)
			}
		}
	}
	if len(repositories) == 0 {
		return nil
	}
	var pulled expression = repositories
	if len(repositories) == 1 {
		pulled = repositories[0]
	}
	return []expression{allow("*", "ecr:GetAuthorizationToken"), allow(pulled, "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")}
}

// allowDecrypt is empty unless key is a customer's. It takes any of S3's forms: a key's id or ARN, or an alias's name or ARN.
func allowDecrypt(key string) []expression {
	name := key
	inAccount := func(resource string) expression { return ownARN("kms", resource) }
	if parsed, err := arn.Parse(key); err == nil {
		name = parsed.Resource
		inAccount = func(resource string) expression { return strings.TrimSuffix(key, name) + resource }
	}
	if name == "" || strings.HasPrefix(name, "alias/aws/") { // AWS's own key lets the whole account use it through S3
		return nil
	}
	grant := allow(inAccount("key/"+strings.TrimPrefix(name, "key/")), "kms:Decrypt", "kms:DescribeKey")
	if strings.HasPrefix(name, "alias/") {
		// An alias as the Resource would grant nothing on its key.
		// https://docs.aws.amazon.com/kms/latest/developerguide/alias-authorization.html
		grant.Resource, grant.Condition = inAccount("key/*"), condition{"ForAnyValue:StringEquals": {"kms:ResourceAliases": name}}
	}
	return []expression{grant}
}
