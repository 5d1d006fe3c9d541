package testserver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const copyDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

var coordinatePattern = regexp.MustCompile(`^([\w.-]+):([\w.-]+):([\w.-]+)(?::([\w.-]+))?$`)

// Jars returns a Java class path that holds the given Maven artifacts, each
// written group:artifact:version[:classifier], and all that they need to run.
// Maven fetches them once; name only labels their folder in the cache.
func Jars(t testing.TB, name string, coordinates ...string) string {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	classpath, err := FetchJars(context.Background(), name, coordinates...)
	must(t, err)
	return classpath
}

// FetchJars is [Jars] for a program that is no test.
func FetchJars(ctx context.Context, name string, coordinates ...string) (string, error) {
	project, err := mavenProject(coordinates)
	if err != nil {
		return "", err
	}
	dir, err := cached(fmt.Sprintf("jars/%s-%.6x", name, sha256.Sum256([]byte(project))), func(work string) error {
		mvn, err := exec.LookPath("mvn")
		if err != nil {
			return fmt.Errorf("%w; install Maven (apt-get install maven, or brew install maven)", err)
		}
		if err := os.WriteFile(filepath.Join(work, "pom.xml"), []byte(project), 0o644); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, mvn, "--batch-mode", "--quiet", copyDependencies,
			"-DincludeScope=runtime", "-Dmdep.prependGroupId=true", "-DoutputDirectory=out")
		cmd.Dir, cmd.Env = work, append(os.Environ(), "MAVEN_OPTS="+jvmQuickStart+" "+os.Getenv("MAVEN_OPTS"))
		_, err = run(cmd)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("fetch the %s jars: %w", name, err)
	}
	return filepath.Join(dir, "*"), nil
}

func mavenProject(coordinates []string) (string, error) {
	var pom strings.Builder
	pom.WriteString("<project><modelVersion>4.0.0</modelVersion><groupId>spillway</groupId>" +
		"<artifactId>jars</artifactId><version>1</version><packaging>pom</packaging><dependencies>\n")
	for _, coordinate := range coordinates {
		part := coordinatePattern.FindStringSubmatch(coordinate)
		if part == nil {
			return "", fmt.Errorf("%q is not a Maven coordinate; write group:artifact:version[:classifier]", coordinate)
		}
		fmt.Fprintf(&pom, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>"+
			"<classifier>%s</classifier></dependency>\n", part[1], part[2], part[3], part[4])
	}
	pom.WriteString("</dependencies></project>\n")
	return pom.String(), nil
}
