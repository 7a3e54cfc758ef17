<?xml version="1.0" encoding="UTF-8"?>
<!-- The peer of the load test: Apache Camel as a Kafka-to-HTTP route. Maven only fetches the jars; Java runs Peer.java from source. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>centrifuge</groupId>
  <artifactId>loadtest-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <camel.version>4.22.3</camel.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.camel</groupId>
      <artifactId>camel-main</artifactId>
      <version>${camel.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.camel</groupId>
      <artifactId>camel-kafka</artifactId>
      <version>${camel.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.camel</groupId>
      <artifactId>camel-http</artifactId>
      <version>${camel.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>
</project>
