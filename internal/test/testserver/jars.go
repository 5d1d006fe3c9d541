package testserver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"
)

const copyDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

var coordinatePattern = regexp.MustCompile(`^([\w.-]+):([\w.-]+):([\w.-]+)(?::([\w.-]+))?$`)

// Jars returns a Java class path that holds the given Maven artifacts, each
// written group:artifact:version[:classifier], and all that they need to run.
// Maven fetches them once; name only labels their folder in the cache.
func Jars(t testing.TB, name string, coordinates ...string) string {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	classpath, err := fetchJars(context.Background(), name, coordinates)
	must(t, err)
	return classpath
}

func fetchJars(ctx context.Context, name string, coordinates []string) (string, error) {
	project, err := mavenProject(coordinates)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a folder for the %s jars: %w", name, err)
	}
	cache = filepath.Join(cache, "spillway", "jars")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("%s-%.6x", name, sha256.Sum256([]byte(project))))
	classpath := filepath.Join(dir, "*")
	if _, err := os.Stat(dir); err == nil {
		return classpath, nil
	}

	// One lock covers every name: two Mavens can damage the repository they share.
	unlock, err := lockedfile.MutexAt(filepath.Join(cache, "lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return classpath, nil
	}
	if err := runMaven(ctx, project, dir); err != nil {
		return "", fmt.Errorf("fetch the %s jars: %w", name, err)
	}
	return classpath, nil
}

// runMaven copies a project's dependencies to dir, which appears whole or not at all.
func runMaven(ctx context.Context, project, dir string) error {
	mvn, err := exec.LookPath("mvn")
	if err != nil {
		return fmt.Errorf("%w; install Maven (apt-get install maven, or brew install maven)", err)
	}
	work, err := newScratch(filepath.Dir(dir), "maven")
	if err != nil {
		return err
	}
	defer func() { _ = work.remove() }()
	if err := os.WriteFile(filepath.Join(work.path, "pom.xml"), []byte(project), 0o644); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, mvn, "--batch-mode", "--quiet", copyDependencies,
		"-DincludeScope=runtime", "-Dmdep.prependGroupId=true", "-DoutputDirectory=lib")
	cmd.Dir = work.path
	if _, err := run(cmd); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work.path, "lib"), dir)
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

const (
	jvmHeap = "-Xms128m -Xmx768m"
	// No collector threads and no optimizing compiler, which would take the cores that the tests need.
	jvmQuickStart = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"
)

// jvm runs classes from one class path, with flags that favour a quick start.
type jvm struct{ path, classpath string }

func findJVM() (jvm, error) {
	path, err := exec.LookPath("java")
	if err != nil {
		return jvm{}, fmt.Errorf("%w; install Java 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
	}
	return jvm{path: path}, nil
}

func (j jvm) command(ctx context.Context, logLevel, mainClass string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, j.path, slices.Concat(strings.Fields(jvmHeap), strings.Fields(jvmQuickStart), []string{
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + logLevel,
		"-cp", j.classpath, mainClass,
	}, args)...)
}
