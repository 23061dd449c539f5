<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that ../fluss.ts copies out of Maven. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>freshet.bench</groupId>
  <artifactId>fluss-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <fluss.version>0.9.1-incubating</fluss.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.fluss</groupId>
      <artifactId>fluss-server</artifactId>
      <version>${fluss.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.fluss</groupId>
      <artifactId>fluss-client</artifactId>
      <version>${fluss.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
