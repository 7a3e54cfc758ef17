-- All that Centrifuge needs for a cluster named centrifuge. Rows are only inserted, so there is no UPDATE or DELETE.
GRANT CREATE, DROP, INDEX, INSERT, SELECT ON `centrifuge%`.* TO 'centrifuge'@'%';
