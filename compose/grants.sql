-- All that Centrifuge needs. Rows are only inserted, so there is no UPDATE or DELETE.
GRANT CREATE, DROP, INSERT, SELECT ON `centrifuge%`.* TO 'centrifuge'@'%';
